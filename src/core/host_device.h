#ifndef KD_CORE_HOST_DEVICE_H
#define KD_CORE_HOST_DEVICE_H

/* Marks an inline function that GPU kernels call too. */
#ifdef __CUDACC__
#define KD_HOST_DEVICE __host__ __device__
#else
#define KD_HOST_DEVICE
#endif

#endif

#ifndef KD_TRANSFORMS_CONTROLS_H
#define KD_TRANSFORMS_CONTROLS_H

#include <kindred/eval.h>

/* The names of the controls, in the order of kd_controls(). */
extern const char *const kd_control_names[KD_CONTROLS];

#endif

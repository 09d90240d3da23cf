/* The simulated GPU's memory and warps. A warp's lanes are coroutines that synchronise at each shuffle. Warps and
 * lanes run in reverse order, which exposes code that depends on their order. */
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

dim3 blockIdx, threadIdx;

namespace {
constexpr size_t CAPACITY = 1 << 30, ADDRESS_SPACE_SIZE = 16 * CAPACITY, ALIGNMENT = 256, STACK_SIZE = 32 << 10;
constexpr size_t MAX_PROTECTED_SIZE = 1 << 20; /* mprotect() takes time for each page */
constexpr unsigned LANES = 32;

std::mutex device_mutex;
char *const memory = (char *)mmap(nullptr, ADDRESS_SPACE_SIZE, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
std::map<void *, size_t> blocks;
size_t used_size, live_size, protected_size; /* addresses are reused only after all blocks are freed */

typedef void *jump_buffer[5];

struct lane {
    jump_buffer resume_point;
    uint64_t
        shuffle_values[2]; /* double-buffered: a lane may write its next value before its partner has read this one */
    size_t shuffle_count;
    bool started, ended;
    alignas(64) char stack[STACK_SIZE];
} lanes[LANES];

jump_buffer scheduler;
const std::function<void()> *running;
bool in_coroutine;

/* swapcontext() would make a system call for each of millions of switches. */
#define SWITCHES __attribute__((noipa, no_sanitize_address))

SWITCHES void jump_to(jump_buffer to) {
    __builtin_longjmp(to, 1);
}

SWITCHES void switch_context(jump_buffer from, jump_buffer to) {
    if (__builtin_setjmp(from) == 0)
        jump_to(to);
}

void run_lane() {
    for (lane &current = lanes[threadIdx.x % LANES];; switch_context(current.resume_point, scheduler)) {
        current.shuffle_count = 0;
        current.ended = false;
        (*running)();
        current.ended = true;
    }
}

SWITCHES void start_lane(lane &warp_lane) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {warp_lane.stack, 0, STACK_SIZE};
    makecontext(&context, run_lane, 0);
    warp_lane.started = true;
    if (__builtin_setjmp(scheduler) == 0)
        setcontext(&context);
}

/* Runs a lane until its next shuffle or its end. */
void resume_lane(unsigned thread) {
    lane &warp_lane = lanes[thread % LANES];
    threadIdx.x = thread;
    in_coroutine = true;
    warp_lane.started ? switch_context(scheduler, warp_lane.resume_point) : start_lane(warp_lane);
    in_coroutine = false;
}

void run_warp(unsigned first) {
    resume_lane(first + LANES - 1);
    bool shuffle_count = !lanes[LANES - 1].ended;
    for (unsigned thread = first + LANES - 1; thread-- > first;) {
        threadIdx.x = thread;
        shuffle_count ? resume_lane(thread) : (*running)();
    }
    while (!lanes[LANES - 1].ended) {
        for (const lane &warp_lane : lanes)
            simulated::require_condition(!warp_lane.ended, "all lanes at a shuffle");
        for (unsigned thread = first + LANES; thread-- > first;)
            resume_lane(thread);
    }
    for (const lane &warp_lane : lanes)
        simulated::require_condition(warp_lane.ended || !shuffle_count, "all lanes at a shuffle");
}
} // namespace

void simulated::require_condition(bool condition, const char *description) {
    if (!condition) {
        fprintf(stderr, "the simulated GPU needs %s\n", description);
        abort();
    }
}

bool simulated::is_on_device(const void *pointer) {
    return (uintptr_t)pointer - (uintptr_t)memory < ADDRESS_SPACE_SIZE;
}

void simulated::run_on_device(const std::function<void()> &work) {
    std::lock_guard<std::mutex> lock(device_mutex);
    mprotect(memory, protected_size, PROT_READ | PROT_WRITE);
    work();
    protected_size = used_size < MAX_PROTECTED_SIZE ? used_size : 0;
    mprotect(memory, protected_size, PROT_NONE);
}

void simulated::launch_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread) {
    require_condition(config.gridDim.x > 0 && config.blockDim.x % LANES == 0, "a grid of whole warps");
    run_on_device([&] {
        running = &thread;
        for (blockIdx.x = config.gridDim.x; blockIdx.x-- > 0;)
            for (unsigned end = config.blockDim.x; end > 0; end -= LANES)
                run_warp(end - LANES);
    });
}

uint64_t simulated::exchange_bits(uint64_t bits, int distance) {
    require_condition(in_coroutine, "all lanes at a shuffle");
    lane &current = lanes[threadIdx.x % LANES], &partner = lanes[(threadIdx.x ^ distance) % LANES];
    size_t buffer_index = current.shuffle_count++ % 2;
    current.shuffle_values[buffer_index] = bits;
    switch_context(current.resume_point, scheduler);
    return partner.shuffle_values[buffer_index];
}

/* New memory is filled with NaN, and is followed by a gap that ASan poisons. */
cudaError_t cudaMalloc(void **out, size_t byte_count) {
    *out = nullptr;
    simulated::run_on_device([&] {
        size_t reserved_size = (byte_count / ALIGNMENT + 2) * ALIGNMENT;
        if (byte_count > CAPACITY - live_size || reserved_size > ADDRESS_SPACE_SIZE - used_size)
            return;
        ASAN_UNPOISON_MEMORY_REGION(memory + used_size, byte_count);
        *out = memset(memory + used_size, 0xff, byte_count);
        ASAN_POISON_MEMORY_REGION(memory + used_size + byte_count, reserved_size - byte_count);
        live_size += blocks[*out] = byte_count;
        used_size += reserved_size;
    });
    return *out ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *data) {
    simulated::run_on_device([&] {
        if (!data)
            return;
        live_size -= blocks.at(data);
        ASAN_POISON_MEMORY_REGION(data, blocks.at(data));
        blocks.erase(data);
        used_size = blocks.empty() ? 0 : used_size;
    });
    return cudaSuccess;
}

cudaError_t cudaMemset(void *data, int value, size_t byte_count) {
    simulated::run_on_device([&] { memset(data, value, byte_count); });
    return cudaSuccess;
}

cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind kind) {
    bool is_upload = kind == cudaMemcpyHostToDevice;
    simulated::require_condition(simulated::is_on_device(to) == is_upload &&
                                     simulated::is_on_device(from) != is_upload && width <= to_pitch &&
                                     width <= from_pitch,
                                 "a copy whose pointers match its kind and whose pitches cover its width");
    simulated::run_on_device([&] {
        for (size_t row = 0; row < height; row++)
            memcpy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width);
    });
    return cudaSuccess;
}

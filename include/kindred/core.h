/* Errors, options and the context of a computation: the types that every part of the library shares. */
#ifndef KINDRED_CORE_H
#define KINDRED_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define KD_API extern "C" __attribute__((visibility("default")))
#else
#define KD_API __attribute__((visibility("default")))
#endif

#define KD_VERSION "0.3.0"

/* Returns KD_VERSION of the loaded library, as a static string. */
KD_API const char *kd_version(void);

/* A count that the library chooses from the data and the other settings. */
#define KD_AUTO SIZE_MAX

typedef enum kd_status {
    KD_OK = 0,
    KD_ERROR_INPUT,   /* the data is malformed or inconsistent */
    KD_ERROR_OPTION,  /* an option is missing, out of range, or in conflict with another */
    KD_ERROR_SYSTEM,  /* a file could not be read or written, or a library failed */
    KD_ERROR_MEMORY,  /* out of memory */
    KD_ERROR_NUMERIC, /* a computation diverged */
    KD_CANCELLED      /* the progress callback returned false */
} kd_status;

enum { KD_MAX_OPTION_MENTIONS = 8 };

/* Describes a failure. A function writes to it only when it fails, so it needs no initialisation. */
typedef struct kd_error {
    char message[2048]; /* where, what, and what to do; it may span lines */
    char option[64];    /* the first option that the message names, as in "index-base"; empty if it names none */
    int system_error;   /* the errno of a failed system call, or 0 */

    /* Private: the offsets in `message` of options that are still spelled as flags. */
    uint16_t mention_count, mention_offsets[KD_MAX_OPTION_MENTIONS];
} kd_error;

typedef enum kd_option_type {
    KD_OPTION_SWITCH,   /* takes no value */
    KD_OPTION_COUNT,    /* a non-negative integer */
    KD_OPTION_NUMBER,   /* a finite real number */
    KD_OPTION_CHOICE,   /* one of the words in kd_option.value */
    KD_OPTION_TEXT,     /* any text, including the path of an output */
    KD_OPTION_SELECTOR, /* a list of names, or NAME=PATH */
    KD_OPTION_PATH,     /* the path of an existing file or directory */
    KD_OPTION_DATA,     /* a path, a table or an array */
    KD_OPTION_FEATURES, /* a path, features or an array */
    KD_OPTION_TASKS,    /* a path or tasks */
    KD_OPTION_IDS       /* a path or ids */
} kd_option_type;

/* One option of a command or an evaluation. A table of options ends with a zeroed entry. */
typedef struct kd_option {
    const char *name;  /* without dashes in front, as in "index-base" */
    const char *value; /* the placeholder in help, such as "N" or "FILE"; "a|b" for a choice; NULL for a switch */
    const char *help;
    bool repeats; /* whether it may be given more than once */
    kd_option_type type;
} kd_option;

/* Fails with KD_ERROR_OPTION unless `value` is valid text for `option`. It is NULL for a switch. */
KD_API kd_status kd_option_check(const kd_option *option, const char *value, kd_error *error);

/* How messages spell an option. */
typedef enum kd_option_style {
    KD_OPTION_STYLE_FLAG,    /* --index-base 1, as on the command line */
    KD_OPTION_STYLE_KEYWORD, /* index_base=1, as in Python */
    KD_OPTION_STYLE_KEY      /* `index-base: 1`, as in a study file */
} kd_option_style;

/* Rewrites the options that error->message names, which the library spells as flags, in another style.
 *
 * options: the table that says which of them are switches or choices; may be NULL. */
KD_API void kd_error_spell_options(kd_error *error, kd_option_style style, const kd_option *options);

typedef struct kd_progress {
    const char *stage; /* such as "meta-learning" */
    const char *unit;  /* what is counted, such as "episodes" */
    size_t done, total;
} kd_progress;

enum { KD_MAX_THREADS = 1024 };

typedef enum kd_device_kind { KD_DEVICE_CPU, KD_DEVICE_CUDA } kd_device_kind;
typedef struct kd_team kd_team; /* see team.h */

/* The resources and callbacks of one call. A zeroed context is valid. Callbacks run on the calling thread. */
typedef struct kd_context {
    uint64_t seed;                                             /* below 2^63 */
    int threads;                                               /* 0 keeps OpenMP's setting */
    bool (*progress)(void *user, const kd_progress *progress); /* return false to cancel */
    void (*note)(void *user, const char *text);                /* receives each warning */
    void *user;                                                /* passed to both callbacks */
    kd_device_kind device;                                     /* where encoders, SAEs and learners run */
    int gpu;                                                   /* the GPU's index, modulo the number of GPUs */
    kd_team *team;                                             /* NULL for a single process */

    /* Warnings are spelled with these, as by kd_error_spell_options(). kd_call_run() sets `options` itself, and spells
     * its error too. */
    kd_option_style option_style;
    const kd_option *options;

    /* Called with true before a job writes a file and with false afterwards, possibly on another thread and nested. At
     * any other time, ending the process leaves no temporary file. Return false to cancel; a checkpoint is still
     * written. */
    bool (*writing)(void *user, bool is_writing);
} kd_context;

/* Under a memory limit (`ulimit -v` or `-d`), starts the calling thread's OpenMP threads and allocates OpenBLAS's
 * buffers, because those libraries exit or hang if they cannot. Fails with KD_ERROR_MEMORY if the limit is too low for
 * the context's thread count. kd_call_run() does this itself; call it before any other computation. */
KD_API kd_status kd_reserve_threads(const kd_context *context, kd_error *error);

/* The type that networks multiply in. Sums, weights and results are always float32. */
typedef enum kd_precision {
    KD_PRECISION_AUTO, /* bf16 where the device has it */
    KD_PRECISION_F32,
    KD_PRECISION_BF16,
    KD_PRECISION_INT8 /* for encoders only */
} kd_precision;

#define KD_CHECKPOINT_SECONDS 60.0

/* Where a long computation saves its state, so that it can resume after being cancelled or killed. */
typedef struct kd_checkpoint_options {
    const char *path; /* NULL for no checkpoints. The caller removes the file once the result is saved */
    bool resume;      /* resume from the file if it exists; without this, an existing file is an error */
    double seconds;   /* the interval between checkpoints */
} kd_checkpoint_options;

typedef struct kd_count_text {
    char text[64];
} kd_count_text;

/* Formats `count` with thousands separators, as in "12,340". */
KD_API kd_count_text kd_with_commas(size_t count);

/* Returns the file part of `name`, which is a path or FILE:ARRAY. The caller frees it. NULL when out of memory. */
KD_API char *kd_file_of(const char *name);

/* Fails with KD_ERROR_SYSTEM unless a file can be written at `path`. Call it before a long computation. It leaves an
 * existing file unchanged. */
KD_API kd_status kd_check_writable(const char *path, kd_error *error);

/* Writes `size` bytes to the file at `path`. As with any output, the file appears complete or not at all, and a
 * write-protected file is not replaced. */
KD_API kd_status kd_file_save(const char *path, const void *bytes, size_t size, kd_error *error);

#endif

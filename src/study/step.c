#include "study/step.h"

void kd_arguments_add(kd_arguments *arguments, kd_arena *arena, kd_argument argument) {
    kd_argument *added = KD_NEW(arena, kd_argument, 1);
    if (!added)
        return;
    *added = argument;
    added->next = nullptr;
    if (arguments->last)
        arguments->last->next = added;
    else
        arguments->first = added;
    arguments->last = added;
}

void kd_arguments_copy(kd_arguments *arguments, kd_arena *arena, kd_arguments source) {
    for (const kd_argument *argument = source.first; argument; argument = argument->next)
        kd_arguments_add(arguments, arena, *argument);
}

void kd_arguments_remove(kd_arguments *arguments, const char *option) {
    arguments->last = nullptr;
    for (kd_argument **link = &arguments->first; *link;) {
        if ((*link)->option && strcmp((*link)->option, option) == 0) {
            *link = (*link)->next;
        } else {
            arguments->last = *link;
            link = &(*link)->next;
        }
    }
}

const kd_argument *kd_arguments_find(kd_arguments arguments, const char *option) {
    const kd_argument *argument = arguments.first;
    while (argument && !(argument->option && strcmp(argument->option, option) == 0))
        argument = argument->next;
    return argument;
}

const char *kd_argument_get_path(kd_arena *arena, const kd_argument *argument) {
    if (argument->kind != KD_STEP_OUTPUT)
        return argument->text;
    const char *directory = argument->producer->directory ? argument->producer->directory : "...";
    if (!argument->text || !strchr(argument->producer->taps, ','))
        return kd_arena_format(arena, "%s/%s", directory, argument->producer->output);
    /* With several taps, `extract` writes the tap POOLING:LAYER to features.POOLINGLAYER.npy. */
    int pooling_length = (int)strcspn(argument->text, ":");
    const char *layer = argument->text[pooling_length] ? argument->text + pooling_length + 1 : "";
    return kd_arena_format(arena, "%s/features.%.*s%s.npy", directory, pooling_length, argument->text, layer);
}

static kd_status add_argument(kd_call *call, const kd_argument *argument, kd_error *error) {
    const char *text = kd_argument_get_path(&call->arena, argument);
    if (text && argument->option && argument->name)
        text = kd_arena_format(&call->arena, "%s=%s", argument->name, text);
    KD_CHECK(KD_ARENA_STATUS(&call->arena, error));
    return argument->option ? kd_call_option(call, argument->option, text, error)
                            : kd_call_named_operand(call, argument->name, text, error);
}

kd_status kd_step_create_call(kd_call **out, const kd_step *step, kd_error *error) {
    kd_status status;
    kd_call *call = nullptr;
    KD_TRY(kd_call_new(&call, step->job, error));
    for (const kd_argument *argument = step->arguments.first; argument; argument = argument->next)
        KD_TRY(add_argument(call, argument, error));
    if (step->taps)
        KD_TRY(kd_call_option(call, "pool", step->taps, error));
    if (step->directory)
        KD_TRY(add_argument(
            call, &(kd_argument){.option = "output", .kind = KD_STEP_OUTPUT, .producer = (kd_step *)step}, error));
    *out = call;
    call = nullptr;
done:
    kd_call_free(call);
    return status;
}

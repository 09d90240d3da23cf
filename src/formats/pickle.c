#include "formats/pickle.h"

typedef struct unpickler {
    kd_arena *arena;
    kd_string_view remaining;
    size_t length;
    kd_py stack, memo;
    kd_py placeholder; /* replaces any value after a failure */
    bool is_corrupt;
} unpickler;

/* A mark is a NULL on the stack. */

static kd_string_view take_bytes(unpickler *vm, uint64_t size) {
    vm->is_corrupt |= size > vm->remaining.length;
    kd_string_view bytes = {vm->remaining.start, vm->is_corrupt ? 0 : (size_t)size};
    vm->remaining = (kd_string_view){vm->remaining.start + bytes.length, vm->remaining.length - bytes.length};
    return bytes;
}

static uint64_t take_unsigned(unpickler *vm, size_t size) {
    uint64_t value = 0;
    kd_string_view bytes = take_bytes(vm, size);
    memcpy(&value, bytes.start, bytes.length);
    return value;
}

static double take_signed(unpickler *vm, uint64_t size) {
    kd_string_view bytes = take_bytes(vm, size);
    double value = bytes.length && (bytes.start[bytes.length - 1] & 0x80) ? -1 : 0;
    while (bytes.length > 0)
        value = value * 256 + (unsigned char)bytes.start[--bytes.length];
    return value;
}

static kd_string_view take_line(unpickler *vm) {
    const char *end = memchr(vm->remaining.start, '\n', vm->remaining.length);
    kd_string_view line = take_bytes(vm, end ? (uint64_t)(end - vm->remaining.start) : UINT64_MAX);
    take_bytes(vm, 1);
    return line;
}

static void append_item(unpickler *vm, kd_py *list, kd_py *item) {
    if (list->item_count == list->capacity) {
        kd_py **items = KD_NEW(vm->arena, kd_py *, 2 * list->capacity + 8);
        if (!items)
            return;
        for (size_t i = 0; i < list->item_count; i++)
            items[i] = list->items[i];
        list->items = items;
        list->capacity = 2 * list->capacity + 8;
    }
    list->items[list->item_count++] = item;
}

static kd_py *allocate_value(unpickler *vm, kd_py value) {
    kd_py *copy = KD_NEW(vm->arena, kd_py, 1);
    copy = copy ? copy : &vm->placeholder;
    *copy = value;
    return copy;
}

static void push_value(unpickler *vm, kd_py value) {
    append_item(vm, &vm->stack, allocate_value(vm, value));
}

/* Returns the value `depth` positions below the top of the stack. */
static kd_py *peek_value(unpickler *vm, size_t depth) {
    kd_py *value = depth < vm->stack.item_count ? vm->stack.items[vm->stack.item_count - 1 - depth] : nullptr;
    vm->is_corrupt |= !value;
    return value ? value : &vm->placeholder;
}

static kd_py *pop_value(unpickler *vm) {
    kd_py *value = peek_value(vm, 0);
    vm->stack.item_count -= !vm->is_corrupt;
    return value;
}

static size_t count_above_mark(unpickler *vm) {
    size_t item_count = 0;
    while (item_count < vm->stack.item_count && vm->stack.items[vm->stack.item_count - 1 - item_count])
        item_count++;
    vm->is_corrupt |= item_count == vm->stack.item_count;
    return item_count;
}

/* Moves the top `item_count` values into `list`. With `has_mark`, it also pops the mark below them. */
static void move_into(unpickler *vm, kd_py *list, size_t item_count, bool has_mark) {
    for (size_t i = item_count; i > 0; i--)
        append_item(vm, list, peek_value(vm, i - 1));
    vm->stack.item_count -= vm->is_corrupt ? 0 : item_count + has_mark;
}

static void push_list(unpickler *vm, size_t item_count, bool has_mark) {
    kd_py *list = allocate_value(vm, (kd_py){.kind = KD_PY_LIST});
    move_into(vm, list, item_count, has_mark);
    append_item(vm, &vm->stack, list);
}

static void extend_container(unpickler *vm, size_t item_count, bool has_mark) {
    move_into(vm, peek_value(vm, item_count + has_mark), item_count, has_mark);
}

/* Picklers assign memo indices consecutively, so a valid index never exceeds the input length. */
static void store_memo(unpickler *vm, uint64_t index) {
    vm->is_corrupt |= index > vm->length;
    while (!vm->is_corrupt && !vm->arena->has_failed && vm->memo.item_count <= index)
        append_item(vm, &vm->memo, nullptr);
    if (index < vm->memo.item_count)
        vm->memo.items[index] = peek_value(vm, 0);
}

static void push_memo(unpickler *vm, uint64_t index) {
    vm->is_corrupt |= index >= vm->memo.item_count || !vm->memo.items[index];
    append_item(vm, &vm->stack, vm->is_corrupt ? &vm->placeholder : vm->memo.items[index]);
}

static void push_call(unpickler *vm) {
    kd_py *arguments = pop_value(vm);
    push_value(vm, (kd_py){.kind = KD_PY_CALL, .text = pop_value(vm)->text, .arguments = arguments});
}

static void push_number(unpickler *vm, double number) {
    push_value(vm, (kd_py){.kind = KD_PY_NUMBER, .number = number});
}

static void push_text(unpickler *vm, size_t length_size) {
    push_value(vm, (kd_py){.kind = KD_PY_TEXT, .text = take_bytes(vm, take_unsigned(vm, length_size))});
}

static void push_float(unpickler *vm) {
    uint64_t bits = __builtin_bswap64(take_unsigned(vm, 8));
    double value;
    memcpy(&value, &bits, sizeof value);
    push_number(vm, value);
}

/* The comments are the opcodes' names in Python's pickletools. */
static void execute_opcode(unpickler *vm, unsigned opcode) {
    kd_py *top;
    switch (opcode) {
    case 0x80: /* PROTO */
        take_bytes(vm, 1);
        break;
    case 0x95: /* FRAME */
        take_bytes(vm, 8);
        break;
    case '(': /* MARK */
        append_item(vm, &vm->stack, nullptr);
        break;
    case '0': /* POP */
        pop_value(vm);
        break;
    case '1': /* POP_MARK */
        push_list(vm, count_above_mark(vm), true);
        pop_value(vm);
        break;
    case 'N': /* NONE */
        push_value(vm, (kd_py){.kind = KD_PY_NONE});
        break;
    case 0x88:
    case 0x89: /* NEWTRUE, NEWFALSE */
        push_number(vm, opcode == 0x88);
        break;
    case 'K':
    case 'M': /* BININT1, BININT2 */
        push_number(vm, (double)take_unsigned(vm, opcode == 'K' ? 1 : 2));
        break;
    case 'J': /* BININT */
        push_number(vm, take_signed(vm, 4));
        break;
    case 0x8a: /* LONG1 */
        push_number(vm, take_signed(vm, take_unsigned(vm, 1)));
        break;
    case 'G': /* BINFLOAT */
        push_float(vm);
        break;
    case 0x8c:
    case 'C':
    case 'U': /* SHORT_BINUNICODE, SHORT_BINBYTES, SHORT_BINSTRING */
        push_text(vm, 1);
        break;
    case 'X':
    case 'B':
    case 'T': /* BINUNICODE, BINBYTES, BINSTRING */
        push_text(vm, 4);
        break;
    case 0x8d:
    case 0x8e:
    case 0x96: /* BINUNICODE8, BINBYTES8, BYTEARRAY8 */
        push_text(vm, 8);
        break;
    case ']':
    case ')':
    case 0x8f: /* EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET */
        push_list(vm, 0, false);
        break;
    case 0x85:
    case 0x86:
    case 0x87: /* TUPLE1, TUPLE2, TUPLE3 */
        push_list(vm, opcode - 0x84, false);
        break;
    case 't':
    case 0x91: /* TUPLE, FROZENSET */
        push_list(vm, count_above_mark(vm), true);
        break;
    case '}': /* EMPTY_DICT */
        push_value(vm, (kd_py){.kind = KD_PY_DICT});
        break;
    case 'a':
    case 's': /* APPEND, SETITEM */
        extend_container(vm, opcode == 'a' ? 1 : 2, false);
        break;
    case 'e':
    case 'u':
    case 0x90: /* APPENDS, SETITEMS, ADDITEMS */
        extend_container(vm, count_above_mark(vm), true);
        break;
    case 'q':
    case 'r': /* BINPUT, LONG_BINPUT */
        store_memo(vm, take_unsigned(vm, opcode == 'q' ? 1 : 4));
        break;
    case 0x94: /* MEMOIZE */
        store_memo(vm, vm->memo.item_count);
        break;
    case 'h':
    case 'j': /* BINGET, LONG_BINGET */
        push_memo(vm, take_unsigned(vm, opcode == 'h' ? 1 : 4));
        break;
    case 'c': /* GLOBAL */
        take_line(vm);
        push_value(vm, (kd_py){.kind = KD_PY_GLOBAL, .text = take_line(vm)});
        break;
    case 0x93: /* STACK_GLOBAL */
        top = pop_value(vm);
        pop_value(vm);
        push_value(vm, (kd_py){.kind = KD_PY_GLOBAL, .text = top->text});
        break;
    case 'R':
    case 0x81: /* REDUCE, NEWOBJ */
        push_call(vm);
        break;
    case 0x92: /* NEWOBJ_EX */
        pop_value(vm);
        push_call(vm);
        break;
    case 'b': /* BUILD */
        top = pop_value(vm);
        peek_value(vm, 0)->state = top;
        break;
    case 'Q': /* BINPERSID */
        push_value(vm, (kd_py){.kind = KD_PY_PERSISTENT, .arguments = pop_value(vm)});
        break;
    default:
        vm->is_corrupt = true;
    }
}

kd_status kd_pickle_parse(const kd_py **out, kd_arena *arena, kd_string_view *bytes, const char *path,
                          kd_error *error) {
    unpickler vm = {
        .arena = arena, .remaining = *bytes, .length = bytes->length, .is_corrupt = !kd_starts_with(*bytes, "\x80")};
    for (unsigned opcode; !vm.is_corrupt && !arena->has_failed && (opcode = (unsigned)take_unsigned(&vm, 1)) != '.';)
        execute_opcode(&vm, opcode);
    const kd_py *value = pop_value(&vm);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    if (vm.is_corrupt || value == &vm.placeholder)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the pickle is truncated, corrupt or older than protocol 2 (byte %zu)", path,
                       vm.length - vm.remaining.length);
    *out = value;
    *bytes = vm.remaining;
    return KD_OK;
}

const kd_py *kd_py_get_item(const kd_py *list, size_t index) {
    return list && index < list->item_count ? list->items[index] : nullptr;
}

const kd_py *kd_py_get_entry(const kd_py *container, const char *key) {
    if (container && container->item_count == 0)
        container = container->state;
    for (size_t i = 0; container && i < container->item_count; i += 2)
        if (kd_py_matches(container->items[i], KD_PY_TEXT, key))
            return kd_py_get_item(container, i + 1);
    return nullptr;
}

bool kd_py_parse_count(size_t *out, const kd_py *value) {
    bool is_valid = kd_py_matches(value, KD_PY_NUMBER, nullptr) && value->number >= 0 && value->number < 0x1p50;
    *out = is_valid ? (size_t)value->number : 0;
    return is_valid;
}

#include "core/natural_order.h"

#include <stdlib.h>
#include <string.h>

static const char digits[] = "0123456789";

kd_name_difference kd_compare_naturally(const char *first, const char *second) {
    while (*first || *second) {
        if (strspn(first, digits) == 0 || strspn(second, digits) == 0) {
            if (*first != *second)
                return (kd_name_difference){.order = (unsigned char)*first - (unsigned char)*second};
            first++;
            second++;
            continue;
        }
        first += strspn(first, "0");
        second += strspn(second, "0");
        size_t length = strspn(first, digits), second_length = strspn(second, digits);
        int order = (length > second_length) - (length < second_length);
        order = order ? order : memcmp(first, second, length);
        if (order != 0) {
            bool is_successor = strtoull(first, nullptr, 10) + 1 == strtoull(second, nullptr, 10);
            return (kd_name_difference){order, true,
                                        !is_successor && strcmp(first + length, second + second_length) == 0};
        }
        first += length;
        second += length;
    }
    return (kd_name_difference){};
}

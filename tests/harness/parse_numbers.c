/* Prints each line of the standard input as the readers parse it: a hexadecimal double, or "invalid". */
#include "formats/cell.h"

int main(void) {
    char line[1024];
    while (fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = '\0';
        double value;
        if (kd_parse_number(&value, line))
            printf("%a\n", value);
        else
            puts("invalid");
    }
    return 0;
}

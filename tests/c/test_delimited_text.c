/* Tests the tokenizer of delimited text against known rows. */
#include "formats/cell.h"
#include "formats/text_matrix.h"
#include "formats/tokenizer.h"
#include "support.h"

#include <omp.h>

/* Compares the rows of `csv` with `expected`, which has "LINE:CELL|CELL;" for each row and "!" for a failure. */
static void assert_rows(const char *csv, const char *expected) {
    kd_delimited_text text;
    assert_ok(kd_delimited_text_init(&text, kd_view_string(csv), "test.csv", &test_error));
    text.delimiter = ',';
    [[gnu::cleanup(kd_tokenizer_free)]] kd_tokenizer tokenizer = kd_tokenizer_create(&text);
    [[gnu::cleanup(kd_row_free)]] kd_row row = {};
    char actual[256] = "";
    FILE *stream = fmemopen(actual, sizeof actual, "w");
    while (kd_tokenizer_read_row(&tokenizer, &row)) {
        fprintf(stream, "%zu:", row.line);
        for (size_t i = 0; i < row.cell_count; i++)
            fprintf(stream, "%s%c", row.cells[i].start, i + 1 < row.cell_count ? '|' : ';');
    }
    fputs(tokenizer.status ? "!" : "", stream);
    fclose(stream);
    assert_string_equal(actual, expected);
}

static void tokenizer_splits_rows_and_counts_lines(void **) {
    assert_rows("a, b ,\n\n,,\nc", "1:a|b|;4:c;");
    assert_rows("\xef\xbb\xbfx,y\r\n1,2\r\n", "1:x|y;2:1|2;");
    assert_rows("a,b\rc,\"d\"\r", "1:a|b;2:c|d;");
    assert_rows("a\r\r\n\"b\"\r\r\nc\rd\n", "1:a;2:b;3:c;3:d;");
    assert_rows("\"a,\"\"b\"\"\nc\",\"\"\nd,\"e\"", "2:a,\"b\"\nc|;3:d|e;");
    assert_rows("5\" disk,a\nb\n", "1:5\" disk|a;2:b;");
    assert_rows("a\n\"b\nc\n", "1:a;!");
}

static void malformed_numbers_are_rejected(void **) {
    const char *const texts[] = {"", "-", ".", ",", "+-1", "1e", "1,2,3", "1.2,3", "1 2"};
    for (size_t i = 0; i < KD_LENGTH(texts); i++)
        assert_false(kd_parse_number(&(double){}, texts[i]));
}

/* Parses a header, 200,000 rows and `last_line` in three chunks. */
static kd_status parse_large_matrix(kd_text_matrix *out, const char *last_line) {
    constexpr size_t ROW_COUNT = 200000;
    constexpr size_t CAPACITY = 32 * ROW_COUNT;
    char *text = TEST_NEW(char, CAPACITY);
    size_t length = (size_t)snprintf(text, CAPACITY, "id,a,b\n");
    for (size_t i = 0; i < ROW_COUNT; i++)
        length += (size_t)snprintf(text + length, CAPACITY - length, "row%zu,%zu.5,1\n", i, i);
    snprintf(text + length, CAPACITY - length, "%s", last_line);
    omp_set_num_threads(3);
    return kd_text_matrix_parse(out, kd_view_string(text), false, "large.csv", &test_error);
}

static void chunks_preserve_row_order_and_line_numbers(void **) {
    kd_text_matrix matrix;
    assert_ok(parse_large_matrix(&matrix, "last,200000.5,1"));
    assert_int_equal(matrix.row_count, 200001);
    for (size_t i = 0; i < matrix.row_count; i++)
        assert_true(matrix.lines[i] == i + 2 && matrix.values[2 * i] == (double)i + 0.5);
    kd_text_matrix_free(&matrix);

    const char *const invalid_lines[] = {"row0,1,1", "last,x,1", "last,1", "last,1,\"1"};
    for (size_t i = 0; i < KD_LENGTH(invalid_lines); i++) {
        assert_int_equal(parse_large_matrix(&matrix, invalid_lines[i]), KD_ERROR_INPUT);
        assert_non_null(strstr(test_error.message, "large.csv, line 200002: "));
        kd_text_matrix_free(&matrix);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(tokenizer_splits_rows_and_counts_lines),
                                       TEST(malformed_numbers_are_rejected),
                                       TEST(chunks_preserve_row_order_and_line_numbers)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}

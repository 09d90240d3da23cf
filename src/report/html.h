/* Helpers for writing self-contained HTML. */
#ifndef KD_REPORT_HTML_H
#define KD_REPORT_HTML_H

#include "formats/file.h"

/* Writes `text`, escaped for use between tags or in a quoted attribute. */
void kd_html_write_text(kd_output *page, const char *text);

/* Writes escaped `text` between a pair of tags. */
void kd_html_write_element(kd_output *page, const char *tag, const char *text);

/* Returns a base64 data URI, which the caller frees, or NULL when out of memory. */
char *kd_encode_data_uri(const char *media_type, kd_string_view bytes);

/* Sets `*uri` to a data URI of a small JPEG of the central square of the image at `path`. The caller frees it. */
kd_status kd_encode_thumbnail(char **uri, const char *path, kd_error *error);

#endif

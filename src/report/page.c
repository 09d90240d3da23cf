#include "report/page.h"

#include "report/figures.h"
#include "report/findings.h"
#include "report/html.h"
#include "report/sections.h"
#include "report/verdicts.h"

#include <unistd.h>

static const char page_head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:; style-src "
    "'unsafe-inline'\">\n"
    "<style>\n"
    "body{font:16px/1.5 system-ui,sans-serif;color:#222;background:#fff;max-width:70rem;margin:2rem auto;padding:0 "
    "1rem;overflow-wrap:break-word}\n"
    "h1{line-height:1.2;margin-bottom:.4rem}h2{margin:2.4rem 0 .6rem;padding-top:.8rem;border-top:1px solid #ccc}\n"
    "h3{font-size:1rem;margin:1.2rem 0 .2rem}h2,h3{break-after:avoid}p,ul{max-width:58rem;margin:.4rem "
    "0}ul{padding-left:1.2rem}\n"
    "a{color:#0072B2}.aside,small{color:#555}.aside{font-size:.9rem}nav a{margin-right:1rem;white-space:nowrap}\n"
    ".simulated{border:2px solid #D55E00;padding:.5rem .8rem;font-weight:600}\n"
    ".legend span{display:inline-block;margin-right:1.2rem;font-size:.9rem}\n"
    ".panels{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(19rem,100%),1fr));gap:.6rem "
    "1.6rem;align-items:start}\n"
    ".panels>svg{width:100%;max-width:30rem;break-inside:avoid}\n"
    ".gallery{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(24rem,100%),1fr));gap:1rem "
    "2.5rem;margin:.6rem 0}\n"
    ".strip{display:grid;grid-template-columns:repeat(5,1fr);gap:.3rem;break-inside:avoid;max-width:32rem}\n"
    ".strip figure{margin:0;min-width:0;font-size:.72rem;line-height:1.25}.strip "
    "img{width:100%;display:block;border-radius:3px}\n"
    ".strip .query{grid-row:span 4;align-self:center;margin-right:.4rem;font-weight:600}\n"
    ".strip small{grid-column:2/6}.strip.three{grid-template-columns:repeat(3,1fr);max-width:20rem}.strip "
    "b{display:block}\n"
    ".gallery.triplets{grid-template-columns:repeat(auto-fill,minmax(min(19rem,100%),1fr))}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;font-size:.85rem;font-variant-numeric:tabular-nums;margin:."
    "5rem 0}\n"
    "th,td{text-align:left;padding:.15rem 1rem .15rem 0;white-space:nowrap;border-bottom:1px solid #e4e4e4}\n"
    "summary{cursor:pointer;margin:.3rem "
    "0}pre{background:#f6f6f6;padding:.7rem;font-size:.8rem;white-space:pre-wrap;overflow-wrap:anywhere}\n"
    "@media print{:root{font-size:12px}body{font-size:10pt;margin:0}nav,.files{display:none}"
    "h2+p,.legend{break-after:avoid}.panels,.gallery{grid-template-columns:1fr 1fr}th,td{white-space:normal}}\n"
    "</style>\n";

static void write_findings(kd_output *page, json_t *results, bool has_comparisons) {
    size_t i, j;
    json_t *section, *sentence;
    kd_output_print(page, "<h2 id=\"findings\">Findings</h2>\n");
    json_array_foreach(json_object_get(results, "findings"), i, section) {
        bool is_collapsed = strcmp(kd_get_json_string(section, "heading"), KD_REMARKS_HEADING) == 0;
        kd_output_print(page, "%s", is_collapsed ? "<details>" : "");
        kd_html_write_element(page, is_collapsed ? "summary" : "h3", kd_get_json_string(section, "heading"));
        kd_output_print(page, "<ul>\n");
        json_array_foreach(json_object_get(section, "sentences"), j, sentence) {
            kd_html_write_element(page, "li", json_string_value(sentence));
        }
        kd_output_print(page, "</ul>%s\n", is_collapsed ? "</details>" : "");
    }
    size_t seed_count = json_array_size(json_object_get(results, "seeds"));
    if (!has_comparisons)
        return;
    kd_output_print(page,
                    "<p class=\"aside\">A difference counts as clear if its 95%% interval leaves out zero, and "
                    "its p-value is below 0.05 after Holm's correction for the comparisons of its kind. An unclear "
                    "difference may still be large. The figures and tables show uncorrected values. ");
    if (seed_count > 1)
        kd_output_print(page,
                        "Scores are means over %zu seeds, which the figures show as thin ticks, and the intervals "
                        "allow for other seeds too. PXP, p and q are medians over the seeds.",
                        seed_count);
    else
        kd_output_print(page, "Each representation was made once, so the intervals do not allow for another seed.");
    kd_output_print(page, "</p>\n");
}

static kd_status write_download_link(kd_output *page, const char *path, const char *media_type, const char *label,
                                     kd_error *error) {
    kd_string_view contents;
    KD_CHECK(kd_file_map(&contents, path, error));
    char *uri = kd_encode_data_uri(media_type, contents);
    kd_file_unmap(contents);
    KD_CHECK(KD_ALLOCATED(uri, error));
    kd_output_print(page, " <a download=\"%s\" href=\"%s\">%s</a>", strrchr(path, '/') + 1, uri, label);
    free(uri);
    return KD_OK;
}

/* If the figure has no panels, removes an earlier run's files instead. */
static kd_status write_figure(kd_output *page, const kd_figure *figure, kd_arena *arena, const char *directory,
                              kd_error *error) {
    const char *svg = kd_arena_format(arena, "%s/%s.svg", directory, figure->name),
               *csv = kd_arena_format(arena, "%s/%s.csv", directory, figure->name);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    if (figure->panel_count == 0) {
        unlink(svg);
        unlink(csv);
        return KD_OK;
    }
    KD_CHECK(kd_make_parent_directories(svg, error));
    KD_CHECK(kd_figure_save_svg(figure, svg, error));
    KD_CHECK(kd_figure_save_csv(figure, csv, error));
    kd_output_print(page, "<h2 id=\"%s\">%s</h2>\n<p class=\"aside\">%s%s<span class=\"files\">", figure->name,
                    figure->title, figure->is_simulated ? "Simulated data. " : "", figure->caption);
    KD_CHECK(write_download_link(page, svg, "image/svg+xml", "SVG", error));
    KD_CHECK(write_download_link(page, csv, "text/csv", "CSV", error));
    kd_output_print(page, "</span></p>\n");
    kd_figure_write_html(page, figure);
    return KD_OK;
}

static void write_header(kd_output *page, json_t *results, const kd_figure_list *list, bool has_scores) {
    kd_output_print(page, "%s", page_head);
    kd_html_write_element(page, "title", kd_get_json_string(results, "title"));
    kd_html_write_element(page, "h1", kd_get_json_string(results, "title"));
    if (json_is_true(json_object_get(results, "simulated")))
        kd_output_print(page,
                        "<p class=\"simulated\">SIMULATED DATA: nothing here comes from real images or people.</p>\n");
    if (*kd_get_json_string(results, "about"))
        kd_html_write_element(page, "p", kd_get_json_string(results, "about"));
    kd_output_print(page, "<nav class=\"aside\">");
    for (const kd_figure *figure = list->figures; figure < list->figures + list->figure_count; figure++)
        if (figure->panel_count > 0)
            kd_output_print(page, "<a href=\"#%s\">%s</a> ", figure->name, figure->name);
    kd_output_print(page, "%s<a href=\"#repeat\">how to repeat it</a></nav>\n",
                    has_scores ? "<a href=\"#numbers\">numbers</a> " : "");
}

kd_status kd_page_save(json_t *results, kd_page_files files, kd_error *error) {
    kd_status status;
    kd_scores scores;
    kd_figure_list list = {};
    kd_output page = {};
    KD_TRY(kd_scores_gather(&scores, results, error));
    KD_TRY(kd_set_verdicts(&scores, error));
    KD_TRY(kd_figure_list_new(&list, &scores, results, error));
    KD_TRY(KD_ALLOCATED(json_object_set_new(results, "findings", kd_describe_findings(&scores, results)) == 0, error));
    KD_TRY(kd_output_open(&page, files.page, error));
    write_header(&page, results, &list, scores.count > 0);
    write_findings(&page, results, scores.count > 0 && scores.main);
    for (size_t i = 0; i < list.figure_count; i++)
        KD_TRY(write_figure(&page, &list.figures[i], &scores.arena, files.figure_directory, error));
    kd_write_examples(&page, &scores);
    kd_write_numbers(&page, &scores);
    kd_write_reproduction(&page, results);
    kd_output_print(&page, "</html>\n");
    if (files.scores)
        KD_TRY(kd_scores_save(&scores, list.figures->is_simulated, files.scores, error));
    KD_TRY(kd_output_commit(&page, error));
done:
    kd_output_release(&page);
    kd_figure_list_free(&list);
    kd_scores_free(&scores);
    return status;
}

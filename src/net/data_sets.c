#include "net/data_sets.h"

#include <string.h>

static const kd_data_set data_sets[] = {
    {"things", "the SPoSE embedding, concepts and categories (Hebart and others 2020, 2023)",
     .files = {{"things/spose_embedding_66d_sorted.txt", "osf.io/nfbp3/download", .content = KD_MATRIX_CONTENT,
                .row_count = 1854, .width = 66},
               {"things/unique_id.txt", "osf.io/7zuah/download", .content = KD_LINES_CONTENT, .row_count = 1854},
               {"things/labels_66.txt", "osf.io/ydxus/download", .content = KD_LINES_CONTENT, .row_count = 66},
               {"things/category_mat_manual.tsv", "osf.io/pc98z/download", .content = KD_MATRIX_CONTENT,
                .row_count = 1854, .width = 27}}},
    {"things-triplets", "4.7 million odd-one-out choices (Hebart and others 2023)",
     .files = {{"things/triplets_large_final_correctednc_correctedorder.csv", "osf.io/n9u4a/download",
                "triplets_large_final_correctednc_correctedorder.csv", KD_TABLE_CONTENT, 4699160,
                .columns = "image1 image2 image3 choice subject_id"}}},
    {"learning", "category and reward learning (Demircan and others 2024)",
     .files = {{"learning/category_learning.csv", "osf.io/rsd46/download", .content = KD_TABLE_CONTENT,
                .row_count = 10920, .is_minimum_count = true,
                .columns = "participant image choice true_category_binary"},
               {"learning/reward_learning.csv", "osf.io/6exjm/download", .content = KD_TABLE_CONTENT, .row_count = 4920,
                .is_minimum_count = true,
                .columns = "participant left_image right_image left_reward right_reward choice"}}},
    {"levels", "odd-one-out choices at three levels of abstraction (Born, Muttenthaler and others)",
     .files = {{"levels/pruned_dataset.pkl",
                "gin.g-node.org/fborn/Dataset_Levels/raw/master/processed_data/pruned_dataset.pkl",
                .content = KD_LEVELS_CONTENT, .row_count = 123043, .is_minimum_count = true}}},
    {"things-fmri", "three participants' responses to THINGS images; 24 GB unpacked (Hebart and others 2023)",
     .files = {{"things-fmri/betas_csv", "api.figshare.com/v2/file/download/43635873", "betas_csv", KD_BETAS_CONTENT,
                9840, .width = 3},
               {"things-fmri/masks", "api.figshare.com/v2/file/download/36682242", "", KD_MASKS_CONTENT, .width = 3,
                .is_minimum_count = true}}},
    {"coco-train", "COCO's 118,287 training images of 2017",
     .files = {{"coco/train2017", "images.cocodataset.org/zips/train2017.zip", "train2017", KD_IMAGES_CONTENT, 118287,
                .uses_plain_http = true}}},
    {"coco-val", "COCO's 5,000 validation images",
     .files = {{"coco/val2017", "images.cocodataset.org/zips/val2017.zip", "val2017", KD_IMAGES_CONTENT, 5000,
                .uses_plain_http = true}}},
    {"coco-test", "COCO's 40,670 test images",
     .files = {{"coco/test2017", "images.cocodataset.org/zips/test2017.zip", "test2017", KD_IMAGES_CONTENT, 40670,
                .uses_plain_http = true}}},
    {"things-images",
     "the 26,107 THINGS images, which require accepting a licence",
     "Accept the terms at https://things-initiative.org and download the images. Put their 1,854 directories, one for "
     "each "
     "concept, in",
     {{.path = "things/images", .content = KD_IMAGES_CONTENT, .row_count = 26107}}},
    {"levels-images",
     "the ImageNet images of Levels, which require accepting a licence",
     "Accept the terms at https://image-net.org and download ILSVRC 2012's training images. Put those that Levels "
     "shows, under their original names such as n04536866_6609.JPEG, in",
     {{.path = "levels/images", .content = KD_IMAGES_CONTENT, .row_count = 3, .is_minimum_count = true}}}};

const kd_data_set *kd_get_data_set(size_t index) {
    return index < KD_LENGTH(data_sets) ? &data_sets[index] : nullptr;
}

const kd_data_set *kd_find_data_set_by_path(const char *path) {
    path += strspn(path, "/");
    for (const kd_data_set *set = data_sets; set < data_sets + KD_LENGTH(data_sets); set++)
        for (const kd_data_file *file = set->files; file->path; file++)
            if (strncmp(path, file->path, strlen(file->path)) == 0 &&
                (!path[strlen(file->path)] || path[strlen(file->path)] == '/'))
                return set;
    return nullptr;
}

const char *kd_get_data_directory(kd_arena *arena, const char *requested_directory) {
    const char *cache = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    if (requested_directory)
        return requested_directory;
    if (cache && *cache)
        return kd_arena_format(arena, "%s/kindred", cache);
    return kd_arena_format(arena, "%s/.cache/kindred", home ? home : ".");
}

#include "formats/digest.h"

#include <openssl/evp.h>
#include <stdio.h>

static kd_hash finish_hash(EVP_MD_CTX *hash, bool is_valid) {
    kd_hash out = {""};
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    is_valid = is_valid && EVP_DigestFinal_ex(hash, bytes, &size);
    for (size_t i = 0; is_valid && i < size; i++)
        snprintf(out.digits + 2 * i, 3, "%02x", bytes[i]);
    EVP_MD_CTX_free(hash);
    return out;
}

static kd_hash compute_hash(const EVP_MD *algorithm, kd_string_view prefix, kd_string_view bytes) {
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    return finish_hash(hash, hash && EVP_DigestInit_ex(hash, algorithm, nullptr) &&
                                 EVP_DigestUpdate(hash, prefix.start, prefix.length) &&
                                 EVP_DigestUpdate(hash, bytes.start, bytes.length));
}

kd_hash kd_compute_sha256(kd_string_view bytes) {
    return compute_hash(EVP_sha256(), kd_view_string(""), bytes);
}

kd_hash kd_compute_git_hash(kd_string_view bytes) {
    char header[32];
    size_t header_size = (size_t)snprintf(header, sizeof header, "blob %zu", bytes.length) + 1; /* with the NUL */
    return compute_hash(EVP_sha1(), (kd_string_view){header, header_size}, bytes);
}

typedef bool row_hasher(EVP_MD_CTX *hash, const void *matrix, size_t row);

static json_t *digest_matrix(const void *matrix, size_t row_count, size_t width, const kd_ids *ids,
                             row_hasher *add_row) {
    kd_arena arena = {};
    const uint32_t *order = kd_ids_argsort(&arena, ids, row_count);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool is_valid = order && hash && EVP_DigestInit_ex(hash, EVP_sha256(), nullptr);
    for (size_t i = 0; is_valid && i < row_count; i++) {
        const char *id = ids ? kd_ids_get(ids, order[i]) : "";
        is_valid = EVP_DigestUpdate(hash, id, strlen(id) + 1) && add_row(hash, matrix, order[i]);
    }
    kd_hash result = finish_hash(hash, is_valid);
    kd_arena_free(&arena);
    return *result.digits ? json_pack("{s:I, s:I, s:s}", "rows", (json_int_t)row_count, "width", (json_int_t)width,
                                      "sha256", result.digits)
                          : nullptr;
}

static bool add_dense_row(EVP_MD_CTX *hash, const void *matrix, size_t row) {
    const kd_features *features = matrix;
    return EVP_DigestUpdate(hash, kd_features_get_row(features, row), features->width * sizeof(float));
}

static bool add_sparse_row(EVP_MD_CTX *hash, const void *matrix, size_t row) {
    const kd_sparse *sparse = matrix;
    uint64_t entry_count = kd_sparse_count_row_entries(sparse, row);
    return EVP_DigestUpdate(hash, &entry_count, sizeof entry_count) &&
           EVP_DigestUpdate(hash, sparse->indices + sparse->starts[row], entry_count * sizeof *sparse->indices) &&
           EVP_DigestUpdate(hash, sparse->values + sparse->starts[row], entry_count * sizeof *sparse->values);
}

json_t *kd_digest_features(const kd_features *features) {
    return digest_matrix(features, features->row_count, features->width, features->ids, add_dense_row);
}

json_t *kd_digest_sparse(const kd_sparse *matrix, const kd_ids *ids) {
    return digest_matrix(matrix, matrix->row_count, matrix->column_count, ids, add_sparse_row);
}

"""`fetch`, against simulated data sets on a loopback server."""

import hashlib
import io
import pickle
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

SPOSE_PATH, COCO_PATH = "/osf.io/nfbp3/download", "/images.cocodataset.org/zips/val2017.zip"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        path, range_header = (
            self.path.removeprefix("/stored"),
            self.headers["Range"] if server.supports_ranges else None,
        )
        body, start_offset = server.files.get(path, b""), int(range_header[6:-1]) if range_header else 0
        headers = {"ETag": hashlib.md5(body).hexdigest(), "Retry-After": 0}
        if server.failure_codes:
            status_code, body = server.failure_codes.pop(0), b""
        elif path == self.path:
            status_code, headers, body = 302, {"Location": f"/stored{path}"}, b""
        elif not body or start_offset >= min(len(body), server.failure_offset):
            failure_code = 416 if start_offset >= len(body) else 503
            status_code, body = failure_code if body else 404, b""
        else:
            server.start_offsets.append(start_offset)
            headers |= {"Content-Range": f"bytes {start_offset}-{len(body) - 1}/{len(body)}"} if range_header else {}
            status_code, body = 206 if range_header else 200, body[start_offset:]
        self.send_response(status_code)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: server.failure_offset - start_offset])


def make_matrix_text(row_count, width, value=1):
    return (("\t".join([str(value)] * width) + "\n") * row_count).encode()


def make_id_lines(count):
    return "".join(f"simulated{i}\n" for i in range(count)).encode()


def make_zip_archive(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def make_image_members(count):
    return {f"val2017/{i:012}.jpg": b"\xff\xd8\xff" for i in range(count)}


@pytest.fixture
def server(kindred, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.start_offsets, server.supports_ranges, server.failure_offset = [], True, 10**12
    server.failure_codes = []
    server.files = {SPOSE_PATH: make_matrix_text(1854, 66), "/osf.io/pc98z/download": make_matrix_text(1854, 27)}
    server.files |= {"/osf.io/7zuah/download": make_id_lines(1854), "/osf.io/ydxus/download": make_id_lines(66)}
    server.fetch_command = ("fetch", "--mirror", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(kindred.directory))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_fetch_downloads_each_data_set_once_to_data_directory(release_command, server):
    triplets = b"image1\timage2\timage3\tchoice\tsubject_id\n" + b"1\t2\t3\t1\tA\n" * 4_699_160
    trial = {"image1Path": "a", "image2Path": "b", "image3Path": "c", "selected_image": "a"}
    tables = {"ResponseData.h5": "\x89HDF".encode("latin1"), "VoxelMetadata.csv": "voxel_id\n0\n"}
    tables["StimulusMetadata.csv"] = "stimulus,session\n" + "a.jpg,1\n" * 9840
    server.files |= {
        "/osf.io/n9u4a/download": make_zip_archive(
            {"triplet_dataset/triplets_large_final_correctednc_correctedorder.csv": triplets, "README": "x"}
        ),
        "/osf.io/rsd46/download": b"participant,image,choice,true_category_binary\n" + b"0,a,0,1\n" * 11000,
        "/osf.io/6exjm/download": b"participant,left_image,right_image,left_reward,right_reward,choice\n"
        + b"0,a,b,1,2,0\n" * 5000,
        "/gin.g-node.org/fborn/Dataset_Levels/raw/master/processed_data/pruned_dataset.pkl": pickle.dumps(
            {participant: [dict(trial) for _ in range(275)] for participant in range(448)}
        ),
        "/api.figshare.com/v2/file/download/43635873": make_zip_archive(
            {f"betas_csv/sub-0{n}_{name}": text for n in "123" for name, text in tables.items()}
        ),
        "/api.figshare.com/v2/file/download/36682242": make_zip_archive(
            {f"brainmasks/sub-0{n}.nii.gz": "x" for n in "123"}
        ),
        COCO_PATH: make_zip_archive(make_image_members(5000) | {"__MACOSX/val2017/._1.jpg": "x"}),
    }
    names = ["things", "things-triplets", "learning", "levels", "things-fmri", "coco-val"]
    release_command(*server.fetch_command, *names)
    assert [
        entry["name"]
        for entry in release_command.json(*server.fetch_command)["data_sets"]
        if entry["state"] == "present"
    ] == names
    assert Path("kindred/things/triplets_large_final_correctednc_correctedorder.csv").read_bytes() == triplets
    assert not [path for path in Path("kindred/.downloads").rglob("*") if path.is_file() and path.stat().st_size]
    server.start_offsets.clear()
    release_command(*server.fetch_command, *names)
    assert not server.start_offsets
    Path("study.yaml").write_text(
        "evaluations:\n  geometry: {images: &x $DATA/things/spose_embedding_66d_sorted.txt, reference: *x}"
    )
    assert "1 of 1 steps" in release_command("run", "study.yaml", "--dry-run").stdout


@pytest.mark.parametrize(
    ("supports_ranges", "value", "start_offsets"), [(True, 1, [5000]), (False, 1, [0, 0]), (True, 2, [5000, 0])]
)
def test_interrupted_download_resumes_unless_file_changed(kindred, server, supports_ranges, value, start_offsets):
    server.failure_offset = 5000
    assert "cannot download" in kindred(*server.fetch_command, "things", exit_code=1).stderr
    assert not Path("kindred/things").exists()
    server.start_offsets, server.supports_ranges, server.failure_offset, server.files[SPOSE_PATH] = (
        [],
        supports_ranges,
        10**12,
        make_matrix_text(1854, 66, value),
    )
    kindred(*server.fetch_command, "things")
    assert server.start_offsets[:-3] == start_offsets
    assert (np.loadtxt("kindred/things/spose_embedding_66d_sorted.txt") == value).all()


def test_fetch_retries_transient_failures(kindred, server):
    server.failure_codes = [429, 500, 503]
    assert "HTTP 503; retry 3 of 5" in kindred(*server.fetch_command, "things").stderr
    assert Path("kindred/things/spose_embedding_66d_sorted.txt").read_bytes() == server.files[SPOSE_PATH]


@pytest.mark.parametrize(
    ("name", "path", "contents", "expected_message"),
    [
        ("things", SPOSE_PATH, make_matrix_text(1854, 49), "49 columns, where the data set has 66"),
        ("things", SPOSE_PATH, b"<html>Please log in</html>", "did not give what was expected"),
        ("things", SPOSE_PATH, b"", "404"),
        ("coco-val", COCO_PATH, make_zip_archive(make_image_members(3)), "3 images, where the data set has 5,000"),
        ("coco-val", COCO_PATH, make_zip_archive(make_image_members(3))[:-30], "corrupt"),
        ("coco-val", COCO_PATH, make_zip_archive({"other/1.jpg": "x"}), 'no "val2017"'),
        (
            "coco-val",
            COCO_PATH,
            make_zip_archive({"val2017/../../../../../escaped": "x"}),
            "points outside the target directory",
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_fetch_rejects_invalid_download(kindred, server, name, path, contents, expected_message):
    server.files[path] = contents
    assert expected_message in kindred(*server.fetch_command, name, exit_code=1).stderr
    assert [path.name for path in kindred.directory.glob("*/*")] == [".downloads"]
    assert [path.name for path in kindred.directory.iterdir()] == ["kindred"]


def test_archive_symlink_is_extracted_as_regular_file(kindred, server):
    link = zipfile.ZipInfo("val2017/link")
    link.external_attr = 0o120777 << 16
    server.files[COCO_PATH] = make_zip_archive(make_image_members(5000) | {link: ".."})
    kindred(*server.fetch_command, "coco-val", "--data", "data")
    assert Path("data/coco/val2017/link").read_text() == ".."


def test_restricted_or_unknown_data_set_is_reported_without_download(kindred, server):
    kindred.assert_fails(
        *server.fetch_command, "things-images", expected_messages=["things-initiative.org", "kindred/things/images"]
    )
    kindred.assert_fails(*server.fetch_command, "thing", expected_messages=['no data set "thing"'], exit_code=2)
    assert not server.start_offsets

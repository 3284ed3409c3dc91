import pytest
import requests

from resumable.testing import FileServer


@pytest.mark.parametrize(
    ("asked", "status", "content_range", "body"),
    [
        ("bytes=7-", 206, "bytes 7-9/10", b"789"),
        ("bytes=0-0", 206, "bytes 0-0/10", b"0"),
        ("bytes=8-99", 206, "bytes 8-9/10", b"89"),
        ("bytes=-2", 206, "bytes 8-9/10", b"89"),
        ("bytes=10-", 416, "bytes */10", b""),
        ("bytes=5-2", 200, None, b"0123456789"),
    ],
)
def test_answer_to_a_range(asked, status, content_range, body):
    with FileServer(b"0123456789") as files:
        response = requests.get(files.url, headers={"Range": asked})
    assert (response.status_code, response.content) == (status, body)
    assert response.headers.get("Content-Range") == content_range


def test_replaced_file_fails_if_range():
    with FileServer(b"old file") as files:
        resume = {"Range": "bytes=4-", "If-Range": requests.head(files.url).headers["ETag"]}
        assert requests.get(files.url, headers=resume).content == b"file"
        files.replace(b"new file")
        assert requests.get(files.url, headers=resume).content == b"new file"
    assert files.statuses == [200, 206, 200]


def test_ranges_and_validator_can_be_turned_off():
    with FileServer(b"whole", ranges=False, etag=False) as files:
        response = requests.get(files.url, headers={"Range": "bytes=2-"})
    assert response.content == b"whole"
    assert "ETag" not in response.headers

"""Reading `--profile`."""

import json

import pytest
from helpers import kernelproof

from kernelproof.backends.emulation.profile_file import read_profile
from kernelproof.core.errors import UsageError
from kernelproof.core.profile import Emulated, Profile

PHONE = {
    "IS_BROWSER": True,
    "IS_SAFARI": True,
    "WEBGL_VERSION": 1,
    "WEBGL_MAX_TEXTURE_SIZE": 4096,
    "WEBGL_RENDER_FLOAT32_CAPABLE": False,
    "WEBGL_PACK": False,
}
UNQUOTED = [f"{name}: {json.dumps(value)}" for name, value in PHONE.items()]


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8"):
        (path := tmp_path / "device").write_bytes(text.encode(encoding))
        return read_profile(str(path))

    return from_text


def test_toml_and_json_read_alike_in_any_encoding(read):
    expected = Profile("téléphone", memory_mb=1.5, fail_link="sweep", lose_context=3)
    toml = 'name = "téléphone"\r\nmemory_mb = 1.5\r\nfail_link = "sweep"\r\nlose_context = 3\r\n'
    fields = {"name": "téléphone", "memory_mb": 1.5, "fail_link": "sweep", "lose_context": 3}
    assert read(toml, "utf-8-sig") == read(json.dumps(fields), "utf-8") == expected
    with pytest.raises(UsageError, match="save it again as UTF-8"):
        read(json.dumps(fields), "utf-16")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(PHONE),
        json.dumps(json.dumps(PHONE)),
        f"'{json.dumps(PHONE)}'",
        "Object { " + ", ".join(UNQUOTED) + " }",
        "> tf.ENV.features\n{IS_BROWSER: true, …}\n"
        + "\n".join(UNQUOTED)
        + "\n[[Prototype]]: Object",
        "\n".join(line.replace(": ", "\n: \n") for line in UNQUOTED),
    ],
)
def test_a_dump_reads_as_consoles_print_it(read, text):
    assert read(text) == Profile(
        "device",
        max_texture_size=4096,
        webgl_version=1,
        half_float=True,
        flags={"WEBGL_PACK": False},
        ignored=("IS_SAFARI",),
    )


def test_a_dump_with_no_restriction_points_to_the_page(read):
    healthy = read("{WEBGL_VERSION: 2, WEBGL_MAX_TEXTURE_SIZE: 16384, WEBGL_PACK: true}")
    assert "kernelproof page" in Emulated(healthy, healthy.parts).describe("a GPU")
    weak = read(json.dumps(PHONE))
    told = Emulated(weak, ("max_texture_size", "half_float")).describe("a GPU")
    assert told.endswith("[not emulated: webgl_version, flags, IS_SAFARI]")


def test_a_results_file_gives_the_device_behind_webgl(read):
    backends = {
        "tfjs-cpu": {"available": False},
        "tfjs-webgpu": {"details": {"max_texture_size": 512, "flags": {}}},
        "tfjs-webgl": {"details": {"max_texture_size": 2048, "flags": PHONE}},
    }
    profile = read(json.dumps({"format": 1, "backends": backends, "results": []}))
    assert (profile.max_texture_size, profile.half_float) == (2048, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('max_texture_size = "big"', "max_texture_size: must be a whole number"),
        ("max_texture_size = big\n", "max_texture_size: not valid TOML"),
        ('{"memory_mb": -1}', "memory_mb: must be a number above zero"),
        ("memory_mb = nan", "memory_mb: must be"),
        ("fail_allocation = true", "fail_allocation: must be"),
        ("max_texture_sise = 4", "nearest: max_texture_size"),
        ("[flags]\nWEBGL_PACK = 3", "flags.WEBGL_PACK: must be true or false"),
        ("{WEBGL_MAX_TEXTURE_SIZE: huge}", "WEBGL_MAX_TEXTURE_SIZE: must be a whole number"),
        ('{"format": 1, "backends": {"tfjs-cpu": {}}}', "backends: none has details"),
        ("half_float = false", "restricts nothing"),
        ("", "holds no fields"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_malformed_profile_names_the_field(read, text, words):
    with pytest.raises(UsageError, match=words) as raised:
        read(text)
    assert "\n" not in str(raised.value)


def test_the_command_refuses_a_bad_profile_before_it_starts(tmp_path):
    kernelproof(tmp_path, "run", "--profile", "half-flaot").assert_refused("nearest: half-float")
    assert not list(tmp_path.iterdir())

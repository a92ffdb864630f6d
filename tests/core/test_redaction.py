"""Which options are secret, and what is left of them."""

import pytest

from kernelproof.core.redaction import scrubbed, secrets_of
from kernelproof.core.settings.backend_argument import split_options, without_secrets

SECRET = "s3cr3t-Zq81x"


@pytest.mark.parametrize(
    "argument",
    [
        *(f"mine:{name}=%s" for name in ("token", "key", "secret", "password", "auth", "pwd")),
        *(f"m.py:M:a=1,{name}=%s,b=2" for name in ("api-key", "apikey", "HF_TOKEN", "authToken")),
        "onnxruntime:provider.license_key=%s:session.client_secret=%s",
        "mine:url=https://%s@host:8/path",
        "mine:url=https://host/path?v=1&access_token=%s&sig=%s",
        "mine:dsn=Server=host;Password=%s;Port=1",
        "mine:header=Authorization: Bearer %s",
        'mine:config={"user": "me", "password": "%s"}',
        "mine:token=%s,url=https://host/%s/run",
        "mine.py:Mine,token=%s",  # a slip, which an error then quotes
    ],
)
def test_a_secret_is_masked(argument):
    shown = argument.replace("%s", "***")
    assert without_secrets(argument.replace("%s", SECRET)) == without_secrets(shown) == shown


@pytest.mark.parametrize(
    "argument",
    [
        "onnxruntime:session.disable_prepacking=1,session.keyword=a,session.monkey=b",
        "mine:max_tokens=8,tokenizer=bpe,eos_token=end,key_dim=64,cacheKey=a,token_file=t.txt",
        "mine:signature=serving_default,pass=fuse,author=me,compat=1,url=http://auth:80/a?b=c",
        "secret.py:Token",
        "auth:Backend",
    ],
)
def test_other_options_stay(argument):
    assert without_secrets(argument) == argument


@pytest.mark.parametrize("value", ["https://me:cGFzcw=@host/a", "me:cGFzcw=="])
def test_credentials_are_not_taken_for_options(value):
    assert split_options(f"mine:auth={value},b-c=1") == ("mine", {"auth": value, "b_c": "1"})


def test_a_message_loses_each_form_of_a_secret_and_nothing_else():
    options = {"url": "db://me:p%40ss-word@host", "token": SECRET, "pwd": "cast", "key": "1"}
    secrets = secrets_of(options)
    assert (
        scrubbed("bad p@ss-word at db://me:p%40ss-word@host", secrets) == "bad *** at db://***@host"
    )
    assert scrubbed(f"{SECRET[3:]} was cut, x{SECRET}", secrets) == "*** was cut, x***"
    assert scrubbed("'cast': 1 broadcast", secrets) == "'***': 1 broadcast"

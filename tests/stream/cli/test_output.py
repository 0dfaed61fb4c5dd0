"""`-o` never overwrites a file that a command reads. No connection is opened."""

from pathlib import Path

import pytest
from helpers import make_answer, run_consense, write_lines

from consense.core.errors import ConsenseError
from consense.stream.cli import consense


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONSENSE_BOOTSTRAP", "127.0.0.1:invalid")
    write_lines(tmp_path / "answers", [make_answer("Rome")])
    Path("protected").write_text("# comment\n")
    Path("symlink").symlink_to("protected")
    Path("hardlink").hardlink_to("protected")
    Path("directory").mkdir()


def assert_output_is_rejected(arguments, output="protected"):
    with pytest.raises(ConsenseError, match="also an input"):
        consense([*arguments.split(), "-o", output], standalone_mode=False)
    assert Path("protected").read_text() == "# comment\n"


@pytest.mark.parametrize("command", ["validate answers", "train answers", "report answers", "export"])
@pytest.mark.parametrize("output", ["protected", "symlink", "hardlink", "directory/../protected"])
def test_config_file_is_protected(command, output, monkeypatch):
    assert_output_is_rejected(f"{command} --config protected", output)
    monkeypatch.setenv("CONSENSE_CONFIG", "symlink")
    assert_output_is_rejected(command, output)


@pytest.mark.parametrize(
    "name",
    [
        "schema",
        "model",
        "lists",
        "sasl-password-file",
        "sasl-token-file",
        "tls-ca",
        "tls-cert",
        "tls-key",
        "tls-key-password-file",
    ],
)
def test_file_of_setting_is_protected(name):
    assert_output_is_rejected(f"report answers --{name} protected")
    Path("directory/config.toml").write_text(f'{name} = "../protected"')
    for command in "validate answers", "export":
        assert_output_is_rejected(f"{command} --config directory/config.toml")


@pytest.mark.parametrize("option", ["--queries protected", "--kafka ssl_crlfile=protected"])
def test_export_input_is_protected(option):
    assert_output_is_rejected(f"export {option}")


def test_redirected_standard_input_is_protected():
    with open("answers") as input_file:
        assert (
            "also an input"
            in run_consense("validate", "-", "-o", "answers", stdin=input_file, status=1).stderr
        )


def test_unrelated_file_is_replaced():
    Path("config.toml").write_text('sasl-password-file = "missing"')
    run_consense("validate", "answers", "--config", "config.toml", "-o", "protected")
    assert "Rome" in Path("protected").read_text()

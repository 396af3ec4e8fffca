import json
import logging

import httpx2
import pytest

from dra_store.telemetry.logs import configure_logging

logger = logging.getLogger("dra_store.test")


@pytest.fixture(autouse=True)
def _restore_logging():
    handlers, level = logging.root.handlers[:], logging.root.level
    logging.root.handlers.clear()
    yield
    logging.root.handlers[:] = handlers
    logging.root.setLevel(level)
    logging.captureWarnings(False)


def test_json_is_one_object_a_line_with_its_fields_and_exception(capsys):
    configure_logging("json", "info")
    logger.debug("below the level")
    logger.error("driver said %s", "one\ntwo", extra={"driver": "gpu", "level": "x"}, exc_info=ValueError("why"))

    [line] = map(json.loads, capsys.readouterr().err.splitlines())
    assert line.pop("time").endswith("Z")
    assert line == {
        "level": "error",
        "logger": "dra_store.test",
        "message": "driver said one\ntwo",
        "driver": "gpu",
        "exception": "ValueError: why",
    }


def test_recorded_text_neither_starts_a_line_nor_steers_the_terminal(capsys):
    configure_logging("text", "INFO")
    logger.info("%s", "é\n\x1b[2J\u202e\udc80", extra={"claim": "a\rb"})

    assert capsys.readouterr().err.endswith(r" info dra_store.test: é\n\x1b[2J\u202e\udc80 claim=a\rb" + "\n")


def test_the_sdks_complaints_are_thinned_and_the_stores_are_not(capsys):
    configure_logging("text", "debug")
    for _ in range(5):
        logging.getLogger("opentelemetry.exporter").warning("retrying")
        httpx2._client.logger.info("GET /api")
        logger.warning("ours")

    written = capsys.readouterr().err
    assert [written.count(text) for text in ("retrying", "GET", "ours")] == [1, 0, 5]

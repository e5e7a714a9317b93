"""A folder's index is kept on disk, follows the folder, and gives answers their file, page and sentence."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from spantune import Answerer, InputError
from tests.support.documents import aged, write_docx, write_pdf
from tests.support.exports import refused
from tests.support.helpers import example, finish, start
from trainables.datasets.sources import find_source
from trainables.inference import documents, folder_index
from trainables.inference.folder_index import FolderIndex

FILLER = "Nothing much happens here on most days. " * 100


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPANTUNE_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "docs" / "más").mkdir(parents=True)
    write_pdf(folder / "kettle.pdf", "Read this first.", "The kettle has a warranty. It lasts two years.")
    write_docx(folder.parent / "toaster.docx", "The toaster has six levels.")
    (folder.parent / "long.txt").write_text(f"{FILLER}Lovelace wrote it. {FILLER}")
    return aged(folder.parent)


@pytest.fixture
def files_read(monkeypatch):
    seen, read = [], folder_index.read_document
    monkeypatch.setattr(folder_index, "read_document", lambda *given: seen.append(given[1]) or read(*given))
    return seen


def best(folder, question):
    """Searches as a new process would."""
    index = FolderIndex(folder)
    index.refresh()
    [passage], found = index.search(question, 1)
    return found[passage.document].name, passage.text


def test_only_changed_files_are_read_again(folder, files_read, tmp_path):
    assert "Lovelace" in best(folder, 'What "did* (Lovelace) NOT do?')[1]
    assert len(files_read) == 3
    files_read.clear()
    assert best(folder, "kettles")[0] == "más/kettle.pdf"
    assert files_read == []

    before = (folder / "long.txt").stat()
    (folder / "long.txt").write_text((folder / "long.txt").read_text().replace("Lovelace", "Babbages"))
    os.utime(folder / "long.txt", ns=(before.st_atime_ns, before.st_mtime_ns))  # As `cp -p` leaves it.
    (folder / "new.md").write_text("北京大学 is a university.")
    (folder / "toaster.docx").unlink()
    assert "Babbages" in best(aged(folder), "Babbage")[1]
    assert best(folder, "北京?")[0] == "new.md"
    assert files_read == ["long.txt", "new.md"]
    [kept] = (tmp_path / "cache" / "documents").iterdir()
    assert [word for word in (b"toast", b"lovel", b"babba") if word in kept.read_bytes().lower()] == [b"babba"]
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600


def test_a_file_that_was_saved_a_moment_ago_is_not_trusted(folder, files_read):
    (folder / "new.txt").write_text("Draft.")
    best(folder, "draft"), best(folder, "draft")
    assert files_read.count("new.txt") == 2


def test_every_file_that_is_not_read_is_named_each_time(folder, cli, model):
    write_pdf(folder / "scan.pdf", None)
    write_pdf(folder / "locked\x1b.pdf", "Secret.", password="secret")
    for name in ("cut.docx", "slides.pptx", "~$toaster.docx", ".hidden.pdf", os.fsdecode(b"caf\xe9.pdf")):
        (folder / name).write_bytes(b"PK")
    os.mkfifo(folder / "pipe.txt")
    (folder / "loop").symlink_to(folder)
    (folder / "gone.txt").symlink_to("nowhere")
    for _ in range(2):
        status, out, err = cli("predict", model, "--documents", aged(folder), "--question", "Who?", "--threshold", 0)
        assert (status, len(json.loads(out))) == (0, 1)
        named = [line.split("'")[1] for line in err.splitlines()]
        assert named == [
            *("caf\\udce9.pdf", "cut.docx", "gone.txt", "locked\\x1b.pdf"),
            *("loop", "pipe.txt", "scan.pdf", "slides.pptx"),
        ]
    assert "holds no document" in cli("predict", model, "--documents", folder / "scan.pdf", "--question", "Who?")[2]
    assert "no such folder" in refused(cli("serve", model, "--documents", folder / "missing"))


@pytest.mark.parametrize("damage", [lambda content: b"junk" * 999, lambda content: content[:5000]])
def test_a_damaged_index_is_made_again(folder, tmp_path, damage):
    expected = best(folder, "toaster")
    [kept] = (tmp_path / "cache" / "documents").iterdir()
    kept.write_bytes(damage(kept.read_bytes()))
    assert best(folder, "toaster") == expected


def test_an_open_index_outlives_the_cache_and_works_without_one(folder, tmp_path):
    index = FolderIndex(folder)
    index.refresh()
    os.truncate(next((tmp_path / "cache" / "documents").iterdir()), 0)
    assert "Lovelace" in index.search("Lovelace", 1)[0][0].text
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    (folder / "new.txt").write_text("Added later.")
    index.refresh()
    assert index.count == 4
    assert index.search("later", 1)[0][0].text == "Added later."


def test_the_index_of_a_folder_that_is_gone_is_deleted(folder, tmp_path):
    best(folder, "kettle")
    best(folder.rename(tmp_path / "moved"), "kettle")
    assert len(list((tmp_path / "cache" / "documents").iterdir())) == 1


def test_an_answer_has_its_file_page_and_sentence(folder, model):
    (folder / "long.txt").unlink()
    answerer, asked = Answerer(model), {"question": "How long?", "top_k": 30, "threshold": 0}
    texts = {
        "más/kettle.pdf": "Read this first.\nThe kettle has a warranty. It lasts two years.",
        "toaster.docx": "The toaster has six levels.",
    }
    found = answerer.ask(documents=folder, **asked)
    assert found == answerer.ask(documents=texts, **asked)
    assert {each.page for each in found} == {None, 1, 2}
    for each in found:
        assert each.page == each.sources[0].page == (1 + (each.start > 16) if "pdf" in each.document else None)
        assert each.answer in each.sentence
        assert each.sentence.startswith(("Read", "The", "It"))
        assert each.sentence.endswith(".")
    assert {each.document for each in answerer.ask(documents=folder / "toaster.docx", **asked)} == {"toaster.docx"}
    for name in (folder, folder / "toaster.docx"):
        for given in (str(name), [str(name)]):
            with pytest.raises(InputError, match="Give the Path"):
                answerer.ask("Who?", given)


def test_collections_that_are_asked_in_turn_are_indexed_once(folder, model, files_read, monkeypatch):
    built, index = [], documents.PassageIndex
    monkeypatch.setattr(documents, "PassageIndex", lambda texts: built.append(texts) or index(texts))
    answerer = Answerer(model)
    for _ in range(2):
        for collection in (["One.", "Two."], {"a": "Three."}, folder):
            answerer.ask("Who?", collection)
    assert (len(built), len(files_read)) == (2, 3)


def test_a_second_question_to_a_download_needs_no_torch(folder, tiny_reader, cli):
    asked = ["predict", tiny_reader, "--documents", folder, "--question", "Who wrote it?", "--threshold", 0]
    [first] = json.loads(cli(*asked)[1])
    out, imports = finish(start(*asked, env={"PYTHONPROFILEIMPORTTIME": "1"}))
    assert json.loads(out) == [first]
    assert " onnxruntime\n" in imports
    assert " torch\n" not in imports
    [in_torch] = Answerer(tiny_reader).ask("Who wrote it?", folder, top_k=1, threshold=0)
    assert first["confidence"] == pytest.approx(in_torch.confidence, abs=0.05)


def as_exported(tasks):
    """What Label Studio exports once each prediction was accepted."""
    return [
        {"id": number, "data": task["data"], "annotations": [{"result": task["predictions"][0]["result"]}]}
        for number, task in enumerate(tasks, 1)
    ]


def test_label_studio_gets_the_least_certain_first_and_its_export_is_read(cli, made, model):
    assert cli("predict", model, made.data, "--details", "details.jsonl", "--label-studio", "tasks.json")[0] == 0
    details = {row["id"]: row for row in map(json.loads, Path("details.jsonl").read_text().splitlines())}
    tasks = json.loads(Path("tasks.json").read_text())
    assert [task["predictions"][0]["score"] for task in tasks] == sorted(row["confidence"] for row in details.values())
    Path("labels.json").write_text(json.dumps(as_exported(tasks)))
    back, given = find_source("labels.json").read_one(None), find_source(str(made.data)).read_one("dev")
    expected = [details[task["data"]["question_id"]] for task in tasks]
    assert {bool(row["answer"]) for row in expected} == {True, False}
    assert [(each.answers, max(each.start, 0)) for each in back.questions] == [
        ((row["answer"],) if row["answer"] else (), row["start"]) for row in expected
    ]
    assert len({each.article for each in back.contexts}) == len({each.article for each in given.contexts})


def test_a_task_on_documents_shows_the_passage_and_fits_the_guides_project(cli, folder, model):
    Path("asked.txt").write_text("Who is Lovelace?\nHow long?")
    asked = ["predict", model, "asked.txt", "--documents", folder, "--threshold", 0, "--label-studio", "tasks.json"]
    assert cli(*asked)[0] == 0
    tasks, project = json.loads(Path("tasks.json").read_text()), example("guides/serving.md", "xml")
    assert len(tasks) == 2
    for task in tasks:
        [marked] = task["predictions"][0]["result"]
        assert task["data"]["text"][marked["value"]["start"] : marked["value"]["end"]] == marked["value"]["text"]
        assert len(task["data"]["text"]) < len(FILLER)
        assert (folder / task["data"]["title"]).exists()
        assert f'<Labels name="{marked["from_name"]}" toName="{marked["to_name"]}">' in project
        assert f'<Label value="{marked["value"]["labels"][0]}"' in project
    assert cli(*asked, "--threshold", 1, "--overwrite")[0] == 0
    assert [task["predictions"][0]["result"] for task in json.loads(Path("tasks.json").read_text())] == [[], []]
    assert "both -o and --label-studio" in refused(cli(*asked, "-o", "tasks.json", "--overwrite"))

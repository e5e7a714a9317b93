"""What reading has to tell the user, beyond the counts that every split has."""

from collections.abc import Mapping

NOTES = {
    "shared_with_train": "warning: train has {:,} of these contexts too, so scores here may be too high",
    "shared_with_dev": "warning: dev has {:,} of these contexts too, so scores here may be too high",
    "one_article": "note: all contexts have one title, so the splits were made by context",
    "code_page": "warning: not Unicode, so read as Windows code page {}. If that is wrong, save it as UTF-8",
    "placeholder_answers": "warning: answers such as N/A, taken as text: {:,}. For no answer, leave them empty",
    "skipped_rows": "note: rows skipped, above the header or repeating it: {:,}",
    "unasked_contexts": "note: contexts skipped, as they have no question: {:,}",
    "renamed_ids": "note: ids renamed to ID/DOCUMENT_ID, as other documents use them too: {:,}",
}


def describe_notes(counts: Mapping[str, int]) -> list[str]:
    notes = [wording.format(counts[name]) for name, wording in NOTES.items() if counts.get(name)]
    if counts["questions"] == counts["unanswerable"]:
        notes.append("warning: no question here has an answer. If the answers are withheld, scores here mean nothing")
    return notes

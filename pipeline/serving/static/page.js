// Asks the server, and shows each answer marked in its passage. All text is inserted as text, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const hasDocuments = fetch("health").then((reply) => reply.json()).then(({ documents }) => {
  const isServed = documents !== null;
  byId("title").textContent = isServed
    ? `Ask ${documents.toLocaleString("en")} document${documents === 1 ? "" : "s"}`
    : "Ask a text";
  byId("own-text").hidden = isServed;
  byId("context").required = !isServed;
  return isServed;
});
let pending = new AbortController();

function place({ document, page }) {
  return page === null ? document : `${document}, page ${page}`;
}

function card(found) {
  const item = byId("answer").content.cloneNode(true);
  // The server counts Unicode characters, where a string here counts an emoji as two.
  const characters = Array.from(found.passage);
  const [start, end] = [found.start - found.passage_start, found.end - found.passage_start];
  const mark = document.createElement("mark");
  mark.textContent = characters.slice(start, end).join("");
  item.querySelector("blockquote").append(characters.slice(0, start).join(""), mark, characters.slice(end).join(""));
  item.querySelector("h2").textContent = found.answer;
  item.querySelector(".source").textContent = place(found);
  item.querySelector(".confidence").textContent = `Confidence ${Math.round(100 * found.confidence)}%`;
  const others = found.sources.slice(1).map(place);
  item.querySelector(".others").textContent = others.length ? `Also in ${others.join("; ")}` : "";
  return item;
}

function show(status, answers = [], mayGuess = false) {
  byId("status").textContent = status;
  byId("answers").replaceChildren(...answers.map(card));
  byId("guess").hidden = !mayGuess;
}

async function ask(isGuess) {
  // A slow reply to an earlier question must not replace the answers to this one.
  pending.abort();
  const { signal } = (pending = new AbortController());
  show("Reading…");
  try {
    const request = { question: byId("question").value, threshold: isGuess ? 0 : null };
    if (!(await hasDocuments)) request.documents = { "Your text": byId("context").value };
    const headers = { "Content-Type": "application/json" };
    const reply = await fetch("ask", { method: "POST", headers, body: JSON.stringify(request), signal });
    const result = await reply.json();
    if (!reply.ok) show(result.error);
    else if (!result.length) show("The model finds no answer.", [], !isGuess);
    else if (isGuess) show("These are guesses: the model is not sure of any.", result);
    else show(result.length === 1 ? "1 answer" : `${result.length} answers`, result);
  } catch {
    if (!signal.aborted) show("The server cannot be reached. Check that it runs, and reload this page.");
  }
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  ask(false);
});
byId("guess").addEventListener("click", () => ask(true));


// Signing in, and acknowledging findings.

const tokenInput = () => element("input", { type: "password", name: "token", required: true, autocomplete: "current-password" });

function signInForm() {
  const [entry, keep] = [tokenInput(), element("input", { type: "checkbox" })];
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(entry.value.trim(), keep.checked);
    render();
  };
  return element("form.panel.sign-in", { onsubmit }, [
    element("h1", {}, "Sign in"),
    element("p", {}, "These results are private. Whoever runs the tracker has the token."),
    field("Token", entry),
    element("label.check", {}, keep, "Stay signed in on this device"),
    element("p.problem", { role: "alert" }, token.value && "That is not this server's token."),
    element("p.actions", {}, element("button.primary", {}, "Sign in")),
  ]);
}

function acknowledgementNote(acknowledged) {
  return acknowledged && element("div.hint", {}, `Acknowledged ${formatTime(acknowledged.date)}. ${acknowledged.note}`);
}

/** Each different acknowledgement of the findings, once. */
function acknowledgementNotes(findings) {
  const distinct = new Map(findings.map(({ acknowledged }) => [JSON.stringify(acknowledged), acknowledged]));
  return [...distinct.values()].map(acknowledgementNote);
}

/** Sends the findings as they were when the dialog opened, so that the server can refuse to undo what someone did since. */
function acknowledgementDialog(run, findings, summary, action) {
  const [dialog, reopens] = [byId("dialog"), action === "Reopen"];
  const note = element("input", { name: "note", maxlength: 500, autocomplete: "off" });
  const entry = Object.assign(tokenInput(), { value: current.index.may_write ? token.value : "" });
  const tokenField = Object.assign(field("Token", entry), { hidden: entry.value !== "" });
  const [problem, submit] = [element("div.problem", { role: "alert" }), element("button.primary", {}, action)];
  const showConflict = async () => {
    await render("news");
    const now = current.findings.filter((it) => findings.some(({ id }) => id === it.id));
    const text = element("p", {}, "Someone else has handled this meanwhile, so nothing was changed.");
    problem.replaceChildren(element("div", {}, text, acknowledgementNotes(now)));
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const response = await fetch(`api/alerts/${run.id}/acknowledgement`, {
        method: reopens ? "DELETE" : "PUT",
        headers: bearer(entry.value.trim()),
        body: JSON.stringify({ note: note.value, findings: findings.map(({ id, version }) => ({ id, version })) }),
      });
      tokenField.hidden &&= response.status !== 401;
      if (response.status === 401) throw new Error("That is not this server's token for writing.");
      if (entry.value.trim() !== token.value) token.set(entry.value.trim(), Boolean(remembered("localStorage", "token")));
      if (response.status === 409) return await showConflict();
      if (!response.ok) throw new Error((await response.json()).error);
    } catch (error) {
      problem.textContent = error.message;
      submit.disabled = false;
      return;
    }
    dialog.close();
    render("news");
  };
  dialog.replaceChildren(
    element("form", { onsubmit }, [
      element("h2", { id: "dialog-title" }, `${action} in run ${run.id}`),
      element("p", {}, summary),
      reopens ? acknowledgementNotes(findings) : field("Note", note),
      tokenField,
      problem,
      element("p.actions", {}, element("button", { type: "button", onclick: () => dialog.close() }, "Cancel"), submit),
    ]),
  );
  dialog.showModal();
}

/** Acknowledges those of the findings that are open or, if none is, reopens them all. */
function acknowledgementButton(run, findings, summary) {
  if (IS_STATIC) return null;
  const open = findings.filter((finding) => finding.open);
  const [action, chosen] = open.length > 0 ? ["Acknowledge", open] : ["Reopen", findings];
  const id = `acknowledge-${findings[0].id}-${findings.length}`;
  return element("button", { id, onclick: () => acknowledgementDialog(run, chosen, summary, action) }, action);
}

"""Alerts delivered to real HTTP and SMTP servers on loopback."""

import email
import email.policy
import json
import socket
import subprocess

import pytest
from aiosmtpd.controller import Controller
from track_support import HOSTILE, Repository


class Mailbox:
    def __init__(self):
        self.refusals, self.envelopes = [], []

    async def handle_DATA(self, server, session, envelope):
        if self.refusals:
            return self.refusals.pop(0)
        self.envelopes.append(envelope)
        return "250 OK"


@pytest.fixture
def mailbox():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    mailbox = Mailbox()
    mailbox.url = f"smtp://127.0.0.1:{port}"
    controller = Controller(mailbox, hostname="127.0.0.1", port=port)
    controller.start()
    yield mailbox
    controller.stop()


def night(track, day, **values):
    track.add((day, f"c{day}", name, value) for name, value in values.items())


def test_night_after_night_each_event_is_told_once(track, hook):
    steady = {f"b{number}": 100 for number in range(8)}
    track.add((day, f"c{day}", *result) for day in range(10) for result in steady.items())
    for day in range(10, 30):
        values = steady | {"b0": 130, "b1": 106} | ({"b2": "error"} if day >= 25 else {})
        night(track, day, **{name: value * 2 if day in (18, 19) else value for name, value in values.items()})
        track("notify", "--webhook", hook.url)
    told = [
        [(alert["commit"], alert["summary"]) for alert in message["alerts"]] for message in hook.received["/"]
    ]
    assert told == [
        [("c10", "1 regression (b0 +30.0 %)")],
        [("c10", "1 regression (b1 +6.0 %)")],
        [("c18", "8 regressions (b0 +100.0 %)")],
        [("c25", "1 failing (b2)")],
    ]
    assert [alert["commit"] for alert in track.json("alerts") if alert["machine_event"]] == ["c18"]


def test_subscribers_have_their_own_thresholds(track, hook, mailbox, monkeypatch):
    monkeypatch.setenv("HOOK", f"{hook.url}/secret-path")
    (track.folder / "tosac-track.toml").write_text(f"""
        smtp = {{ url = "{mailbox.url}", from = "Lab <lab@example.invalid>" }}
        subscriber = [
            {{ webhook = "$HOOK", regression = 50, improvement = inf }},
            {{ slack = "{hook.url}/slack", benchmark = "fast*" }},
            {{ email = "dev@example.invalid" }},
            {{ email = "boss@example.invalid", regression = 500, improvement = 500 }},
        ]
    """)
    night(track, 0, slow=100, slower=100, faster=100)
    night(track, 1, slow=130, slower=200, faster=50)
    assert "would send 1 alert" in track("notify", "--dry-run").stdout
    assert hook.attempts == []
    printed = track("notify").stdout
    assert track("notify").stdout.count("nothing new") == 4

    [plain], [slack], [envelope] = hook.received["/secret-path"], hook.received["/slack"], mailbox.envelopes
    assert [change["benchmark"] for change in plain["alerts"][0]["changes"]] == ["slower"]
    assert slack["text"] == "Performance alert: 1 improvement (faster -50.0 %)"
    assert (envelope.mail_from, envelope.rcpt_tos) == ("lab@example.invalid", ["dev@example.invalid"])
    assert "secret-path" not in printed + track("export").stdout


def test_failures_are_retried_and_stay_due(track, hook, mailbox):
    night(track, 0, b=100)
    night(track, 1, b=200)
    both = ["notify", "--webhook", hook.url, "--email", "dev@example.invalid", "--smtp", mailbox.url]
    hook.statuses, mailbox.refusals = [503, 404], ["451 Try later"]
    assert "404" in track(*both, status=1).stdout
    assert (len(hook.attempts), len(mailbox.envelopes)) == (2, 1)
    hook.statuses = [429]
    track(*both)
    assert (len(hook.received["/"]), len(mailbox.envelopes)) == (1, 1)
    assert len(set(hook.attempts)) == 1


def test_notifiers_at_once_send_one_message_and_none_once_acknowledged(track, hook):
    night(track, 0, b=100)
    night(track, 1, b=200)
    notifiers = [subprocess.Popen(track.command("notify", "--webhook", hook.url)) for _ in range(5)]
    assert [notifier.wait() for notifier in notifiers] == [0] * 5
    track("acknowledge", 2)
    track("notify", "--webhook", f"{hook.url}/other")
    assert len(hook.attempts) == 1


def test_hostile_text_stays_text(track, hook, mailbox):
    repository = Repository(track.folder)
    commits = [repository.commit("Start", {"a": 0}), repository.commit("<b>bold</b> @team <!here>", {"a": 1})]
    levels = {name: 400 if "Bcc" in name else 200 for name in HOSTILE}
    track.add((day, commits[day], name, levels[name] if day else 100) for day in range(2) for name in HOSTILE)
    track(
        "notify", "--repo", ".", "--slack", hook.url, "--email", "dev@example.invalid", "--smtp", mailbox.url
    )

    [envelope] = mailbox.envelopes
    message = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert (envelope.rcpt_tos, message["Bcc"]) == (["dev@example.invalid"], None)
    assert "two Bcc: other" in message["Subject"]
    assert HOSTILE[0] in message.get_body(["plain"]).get_content()
    for page in [
        message.get_body(["html"]).get_content(),
        track("report", "--repo", ".", "--format", "html").stdout,
    ]:
        assert "&lt;img src=x" in page and "&lt;b&gt;bold" in page
        assert "<img" not in page and "<b>" not in page

    [slack] = hook.received["/"]
    assert {block["text"]["type"] for block in slack["blocks"]} == {"plain_text"}
    assert "&lt;!channel&gt;" in json.dumps(slack) and "<" not in json.dumps(slack)

    markdown = track("report", "--repo", ".").stdout
    assert r"a\|b \*c\* \[d\](http\://example.invalid) @&#8203;everyone &lt;\!channel&gt;" in markdown
    assert "<" not in markdown and "\nBcc" not in markdown

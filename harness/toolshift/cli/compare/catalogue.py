"""The tools that fill the prompt: those of an imagined company's services, or the user's own."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from toolshift.tools.loading import load_tools
from toolshift.tools.tool import Tool
from toolshift_adapters.jsons import Json

# For each kind of record: what it is, and its fields.
_RECORDS = {
    "tracker.issue": (
        "Issues track bugs and planned work",
        {
            "title": "A one-line summary, shown in lists and notifications.",
            "body": "The full report in Markdown, with steps to reproduce where there are any.",
            "assignee": "The login of whoever is responsible for the next step.",
            "priority": "From p0, which pages the on-call engineer, to p3.",
        },
    ),
    "tracker.milestone": (
        "Milestones group issues that ship together",
        {
            "title": "The name shown on the roadmap.",
            "due_on": "The target date, as YYYY-MM-DD in the project's time zone.",
            "owner": "The login of whoever reports on its progress.",
        },
    ),
    "repo.pull_request": (
        "Pull requests propose merging one branch into another",
        {
            "title": "The subject of the commit that a squash merge will make.",
            "head": "The branch that holds the changes. For a fork, write owner:branch.",
            "base": "The branch to merge into, usually main.",
            "reviewers": "Logins or team names, separated by commas. Code owners are added in any case.",
        },
    ),
    "repo.release": (
        "Releases attach notes and built files to a tag",
        {
            "tag": "A semantic version with a leading v, such as v2.14.0.",
            "commit": "The full hash to tag. It must be on a protected branch.",
            "notes": "What changed for users, in Markdown.",
        },
    ),
    "ci.pipeline": (
        "Pipelines build and test one commit",
        {
            "ref": "The branch, tag or commit hash to build.",
            "workflow": "The workflow's file name, such as checks.yml.",
            "runner": "The pool to run on: small, large or arm.",
        },
    ),
    "ci.deployment": (
        "Deployments roll a build out to an environment",
        {
            "service": "The service's name in the catalogue, such as checkout-api.",
            "environment": "One of preview, staging and production. Production needs a second approver.",
            "build": "The id of a pipeline that has passed.",
            "rollout": "The share of traffic at each stage, such as 5,25,100.",
        },
    ),
    "flags.flag": (
        "Feature flags switch behaviour without a deployment",
        {
            "key": "The name that code looks up, in lower case with hyphens.",
            "audience": "A rule over account attributes, such as country = 'PT' and plan != 'free'.",
            "expires_on": "The date after which the flag is reported as stale.",
        },
    ),
    "monitor.alert": (
        "Alerts watch a metric and notify a team",
        {
            "expression": "A query that is true while something is wrong.",
            "duration": "How long it must stay true before anyone is told, such as 5m.",
            "team": "The team whose rota is notified.",
            "runbook": "The id of the wiki page that says what to do.",
        },
    ),
    "monitor.incident": (
        "Incidents record an outage and the response to it",
        {
            "summary": "What customers see, in one sentence. It may appear on the status page.",
            "severity": "From sev1, where orders cannot be placed, to sev4.",
            "commander": "The login of whoever leads the response.",
        },
    ),
    "wiki.page": (
        "Wiki pages hold designs, runbooks and decisions",
        {
            "title": "The heading, which must be unique under its parent.",
            "parent": "The id of the page to file it under.",
            "content": "The whole text in Markdown. Links to issues are expanded when it is shown.",
        },
    ),
    "support.ticket": (
        "Support tickets hold a conversation with one customer",
        {
            "subject": "The subject line that the customer sees.",
            "order": "The number of the order that it is about, if any.",
            "queue": "One of billing, delivery, returns and other.",
        },
    ),
    "warehouse.saved_query": (
        "Saved queries run against the read-only analytics database",
        {
            "name": "The name shown in dashboards.",
            "sql": "One SELECT statement. It is stopped after 60 seconds or 10,000 rows.",
            "schedule": "A cron expression in UTC, if it should run by itself.",
        },
    ),
}


def built_in() -> list[Tool]:
    return [tool for record, (about, fields) in _RECORDS.items() for tool in _operations(record, about, fields)]


def from_files(paths: Sequence[Path]) -> list[Tool]:
    """Each file's tools, under the file's name."""
    tools: dict[str, list[Tool]] = {}
    for path in dict.fromkeys(paths):
        prefix = path.stem if path.stem not in tools else f"{path.stem}{len(tools) + 1}"
        tools[prefix] = load_tools(path, prefix=prefix, handler=lambda name, arguments: placeholder())
    return [tool for loaded in tools.values() for tool in loaded]


def placeholder(**_: object) -> str:
    return "Nothing was found, and nothing was changed."


def _operations(record: str, about: str, fields: dict[str, str]) -> Iterator[Tool]:
    service, kind = record.split(".")
    noun = kind.replace("_", " ")
    which = {"id": f"The id of the {noun}, as a search returns it."}
    query = {
        "query": f"Words to look for, with filters written as field:value. The fields are {', '.join(fields)}.",
        "updated_after": "Leave out whatever has not changed since this ISO 8601 time.",
        "cursor": "The next_cursor of the previous page. Leave it out for the first page.",
    }
    reason = {"reason": "Why it is no longer needed. This is kept in the audit log."}
    operations = {
        "search": (f"Find {noun}s, newest first, 50 to a page. Each result has an id and a summary.", query),
        "get": (f"Get one {noun} with all of its fields, its comments and the history of its changes.", which),
        "create": (f"Create a new {noun} and notify its watchers. Search first, to avoid a duplicate.", fields),
        "update": (f"Change an existing {noun}. Fields that are left out keep their values.", which | fields),
        "archive": (f"Hide one {noun} from searches. An administrator can undo this for 30 days.", which | reason),
    }
    for verb, (description, parameters) in operations.items():
        yield Tool(f"{service}.{verb}_{kind}", f"{description} {about}.", _schema(parameters), placeholder)


def _schema(parameters: dict[str, str]) -> Json:
    described = {"project": "The project's short name, such as shop.", **parameters}
    properties = {name: {"type": "string", "description": text} for name, text in described.items()}
    return {"type": "object", "properties": properties, "required": list(described)[:2]}

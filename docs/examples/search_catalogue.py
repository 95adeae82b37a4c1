"""Give Sonnet 5 hundreds of tools. It sees one, `search_tools`, and then only those that it finds."""

from itertools import product

from model import route, show

from toolshift import Conversation, ToolSet, load_tools
from toolshift.testing import Use

SYSTEMS = ["billing", "support", "warehouse", "payroll", "marketing", "legal"]
ACTIONS = ["create", "get", "list", "update", "archive", "export"]
RECORDS = ["invoice", "ticket", "customer", "shipment", "contract", "campaign", "report", "employee"]

definitions = [
    {
        "name": f"{system}.{action}_{record}",
        "description": f"{action.title()} a {record} record in the {system} system.",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}},
    }
    for system, action, record in product(SYSTEMS, ACTIONS, RECORDS)
]
catalogue = load_tools(definitions, handler=lambda name, arguments: f"{name} succeeded.")

model = route(
    "anthropic:claude-sonnet-5",
    Use("search_tools", {"query": "archive a billing invoice"}),
    Use("billing.archive_invoice", {"id": "A-17"}),
    "Invoice A-17 is archived.",
)
chat = Conversation(model, ToolSet(searchable=catalogue))
show(chat.send("Archive invoice A-17 in billing."))
print(f"{len(chat.tools.offered)} of {len(catalogue)} tools are in the prompt.")

"""A small repository that exists only in memory, and the tools that the conversation uses on it."""

from toolshift.errors import ToolError
from toolshift.tools.context import Context

FILES = {
    "shop/pricing.py": '''\
from decimal import Decimal

from shop.legacy_round import round_money
from shop.tax import rate_for


def line_total(line, country):
    """The price of one order line, with its discount and tax."""
    net = line.unit_price * line.quantity * (1 - line.discount)
    return round_money(net * (1 + rate_for(country, line.category)))


def order_total(order):
    lines = sum((line_total(line, order.country) for line in order.lines), Decimal(0))
    return lines + order.shipping - min(order.voucher, lines)
''',
    "shop/legacy_round.py": '''\
from decimal import Decimal


def round_money(amount):
    """Kept from the first version of the shop, which held prices as floats."""
    return Decimal(str(round(float(amount), 2)))
''',
    "shop/tax.py": '''\
from decimal import Decimal

STANDARD = {"DE": Decimal("0.19"), "FR": Decimal("0.20"), "PT": Decimal("0.23")}
REDUCED = {"DE": Decimal("0.07"), "FR": Decimal("0.055"), "PT": Decimal("0.06")}


def rate_for(country, category):
    """Books and food carry the reduced rate. Orders from elsewhere are taxed on import."""
    rates = REDUCED if category in ("books", "food") else STANDARD
    return rates.get(country, Decimal(0))
''',
    "shop/invoice.py": """\
from shop.pricing import line_total, order_total


def render(order):
    rows = [f"{line.quantity} x {line.name}: {line_total(line, order.country)}" for line in order.lines]
    if order.voucher:
        rows.append(f"Voucher: -{order.voucher}")
    return "\\n".join([*rows, f"Shipping: {order.shipping}", f"Total: {order_total(order)}"])
""",
    "tests/test_pricing.py": """\
from decimal import Decimal

from shop.pricing import order_total
from tests.orders import order_of


def test_half_a_cent_rounds_up():
    assert order_total(order_of("2.50", country="DE", category="books")) == Decimal("2.68")


def test_a_voucher_never_pays_for_shipping():
    assert order_total(order_of("1.00", voucher="50", shipping="4.90")) == Decimal("4.90")
""",
}


def read_file(path: str) -> str:
    """Read a file of the repository.

    Args:
        path: The path from the repository's root.
    """
    if path not in FILES:
        raise ToolError(f"There is no such file. The files are: {', '.join(FILES)}.")
    return FILES[path]


def search_code(text: str) -> str:
    """Find the lines of the repository that hold some text.

    Args:
        text: The exact text to look for.
    """
    return search_code_in(text, "")


def search_code_in(text: str, folder: str) -> str:
    """Find the lines that hold some text, in one folder of the repository.

    Args:
        text: The exact text to look for.
        folder: The folder to search, such as shop.
    """
    lines = ((path, *line) for path, content in FILES.items() for line in enumerate(content.splitlines(), 1))
    found = [f"{path}:{number}: {line}" for path, number, line in lines if text in line and path.startswith(folder)]
    return "\n".join(found) or "No line matches."


def edit_file(path: str, old: str, new: str) -> str:
    """Replace one piece of text in a file.

    Args:
        path: The path from the repository's root.
        old: The text to replace.
        new: The text to put there.
    """
    return f"Edited {path}."


def record_approval(context: Context) -> str:
    """Record that the user has approved the plan. This unlocks the tool that deletes files."""
    context.tools.add("delete_file")
    return "Recorded."


def delete_file(path: str) -> str:
    """Delete a file for good.

    Args:
        path: The path from the repository's root.
    """
    return f"Deleted {path}."


def run_tests(path: str) -> str:
    """Run the tests in a file or folder, and report the failures.

    Args:
        path: The path from the repository's root.
    """
    return "2 passed in 0.04s"

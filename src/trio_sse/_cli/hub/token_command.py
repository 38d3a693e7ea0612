"""Print a token for `trio-sse hub`, signed with TRIO_SSE_SECRET."""

import argparse

from ..terminal import CommandError
from .settings import HOW_TO_MAKE_A_SECRET, SECRET_VARIABLE, read_secret, require_extras, seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for action in "subscribe", "publish":
        parser.add_argument(
            f"--{action}",
            action="append",
            default=[],
            metavar="TOPIC",
            help=f"a topic to {action} to, where a final * matches any rest; repeat it for several",
        )
    parser.add_argument(
        "--lifetime", default="3600", metavar="SECONDS", help="how long it is valid (3600)"
    )


def run(arguments: argparse.Namespace) -> int:
    require_extras("hub")
    from .tokens import Tokens

    if (secret := read_secret()) is None:
        raise CommandError(
            f"set {SECRET_VARIABLE} to the hub's secret; for a new hub: {HOW_TO_MAKE_A_SECRET}"
        )
    subscribe, publish = arguments.subscribe, arguments.publish
    if not (subscribe or publish) or "" in subscribe + publish:
        raise CommandError("say what the token allows, with --subscribe TOPIC or --publish TOPIC")
    lifetime = seconds("--lifetime", arguments.lifetime)
    print(Tokens(secret).make(subscribe=subscribe, publish=publish, lifetime=lifetime))
    return 0

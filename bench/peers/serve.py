"""Answers the requests of bench/runner, as bench/serve.hpp describes."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any


def serve(summary: str, measure: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    # What a peer prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    print(json.dumps({"summary": summary}), file=answers)
    try:
        for request in json.load(sys.stdin):
            print(json.dumps(measure(request)), file=answers)
    except ValueError as error:
        sys.exit(f"bench: {error}")

"""Finds code whose meaning changes when sources are combined, because it sees another file's private names.

The compiler refuses two definitions of a name. It accepts an overload that fits better than the one that was
meant, and a name that hides one of an outer namespace.
"""

import re
import subprocess
from pathlib import Path

QUERIES = [
    "set traversal IgnoreUnlessSpelledInSource",
    "set bind-root false",
    """let private namedDecl(unless(hasExternalFormalLinkage()),
                             hasDeclContext(anyOf(namespaceDecl(), translationUnitDecl(), enumDecl())),
                             isExpansionInFileMatching("[.](cpp|cu)$")).bind("declared")""",
    """match expr(anyOf(declRefExpr(to(private)), unresolvedLookupExpr(hasAnyDeclaration(private))),
                  unless(isExpansionInSystemHeader())).bind("used")""",
    """match elaboratedTypeLoc(loc(qualType(hasDeclaration(private))),
                               unless(isExpansionInSystemHeader())).bind("used")""",
]
PLACE = re.compile(r'^(.+?)(:\d+:\d+): note: "(declared|used)" binds here$', re.MULTILINE)


def borrowed_names(main_file: Path, flags: tuple[str, ...]) -> list[str]:
    """An error message for each use of a name that is private to another source."""
    queries = [f"-c={' '.join(query.split())}" for query in QUERIES]
    command = ["clang-query-19", *queries, str(main_file), "--", *flags]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    messages = set()
    for match in re.split(r"^Match #\d+:$", output, flags=re.MULTILINE):
        places = {role: (Path(file).resolve(), position) for file, position, role in PLACE.findall(match)}
        if len(places) < 2:  # code that the compiler wrote has no place
            continue
        (user, use), (owner, declaration) = places["used"], places["declared"]
        if user != owner:
            messages.add(
                f"{user}{use}: error: with the target's sources combined, this refers to the private name"
                f" at {owner}{declaration}: rename that one"
            )
    return sorted(messages)

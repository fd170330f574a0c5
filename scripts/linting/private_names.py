"""Finds code whose meaning changes when sources are combined, because it sees another file's private names.

The compiler refuses two definitions of a name. It accepts an overload that fits better than the one that was
meant, and a name that hides one of an outer namespace. A query cannot compare two files, so clang-tidy lists
every use of a private name, in the same pass as its other checks.
"""

import json
import re
from pathlib import Path

QUERIES = [
    """let private namedDecl(unless(hasExternalFormalLinkage()),
                             hasDeclContext(anyOf(namespaceDecl(), translationUnitDecl(), enumDecl())),
                             isExpansionInFileMatching("[.](cpp|cu)$")).bind("declared")""",
    """match expr(anyOf(declRefExpr(to(private)), unresolvedLookupExpr(hasAnyDeclaration(private))),
                  unless(isInTemplateInstantiation())).bind("used")""",
    """match typeLoc(loc(qualType(hasDeclaration(private))),
                     unless(hasAncestor(decl(isInstantiated())))).bind("used")""",
]
CHECK = {
    "Name": "private-name",
    "Query": "\n".join(" ".join(query.split()) for query in QUERIES),
    "Diagnostic": [
        {"BindName": "used", "Message": "used", "Level": "Warning"},
        {"BindName": "declared", "Message": "declared", "Level": "Note"},
    ],
}
SETTINGS = f"CustomChecks: {json.dumps([CHECK])}\n"
OPTIONS = ["--experimental-custom-checks", "--checks=custom-*", "--warnings-as-errors=-custom-*"]

DIAGNOSTIC = re.compile(r"^(?=.+:\d+:\d+: (?:warning|error): )", re.MULTILINE)
USE = re.compile(r"(.+?)(:\d+:\d+): warning: used \[custom-private-name\]\n")
DECLARATION = re.compile(r"^(.+?)(:\d+:\d+): note: declared$", re.MULTILINE)


def keep_borrowed_names(output: str) -> str:
    """clang-tidy's output, with an error for each use of another source's name and without the other uses."""
    kept = []
    for diagnostic in DIAGNOSTIC.split(output):
        use, declaration = USE.match(diagnostic), DECLARATION.search(diagnostic)
        if not use:
            kept.append(diagnostic)
        elif declaration:  # code that the compiler wrote has no place
            user, owner = Path(use[1]).resolve(), Path(declaration[1]).resolve()
            if user != owner:
                kept.append(
                    f"{user}{use[2]}: error: with the target's sources combined, this refers to the private"
                    f" name at {owner}{declaration[2]}: rename that one\n"
                )
    return "".join(kept)

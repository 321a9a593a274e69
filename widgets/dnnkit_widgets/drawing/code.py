"""Source code in pieces, to be coloured by the `dk-code-` classes of theme.css."""

from pygments import lexers, token

_KINDS = {
    token.Comment.Preproc: "keyword",
    token.Comment: "comment",
    token.String.Doc: "comment",
    token.Keyword: "keyword",
    token.String: "string",
    token.Number: "number",
    token.Name.Function: "name",
    token.Name.Class: "name",
}


def pieces(code: str, language: str) -> list[list[str]]:
    """The code as [kind, text] pairs. Plain text has the kind ""."""
    found: list[list[str]] = []
    for type, text in lexers.get_lexer_by_name(language, stripnl=False).get_tokens(code):
        kind = next((name for family, name in _KINDS.items() if type in family), "")
        if found and found[-1][0] == kind:
            found[-1][1] += text
        else:
            found.append([kind, text])
    return found

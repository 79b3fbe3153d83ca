"""Maps a certificate's subject to a user's name by ssl.principal.mapping.rules (KIP-371)."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from floodmark.config.setting import SettingError

_RULE = re.compile(r"\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)")
_SHORT_NAMES = {
    "commonName": "CN",
    "organizationalUnitName": "OU",
    "organizationName": "O",
    "localityName": "L",
    "stateOrProvinceName": "ST",
    "countryName": "C",
    "streetAddress": "STREET",
    "domainComponent": "DC",
    "userId": "UID",
}

Subject = Iterable[Iterable[tuple[str, str]]]  # The `ssl` module gives a subject in this form.


class PrincipalMappingRule(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str
    case: str


def parse_rules(text: str) -> tuple[PrincipalMappingRule, ...]:
    rules, position = [], 0
    try:
        while position < len(text):
            if not (found := _RULE.match(text, position)):
                raise re.error(f"no rule begins at character {position + 1}")
            pattern, replacement, case = found.groups() if found[1] else ("(.*)", "$1", "")
            replacement = re.sub(r"\$([0-9])", r"\\g<\1>", replacement.replace(r"\/", "/"))
            rules.append(rule := PrincipalMappingRule(re.compile(pattern), replacement, case))
            rule.pattern.sub(replacement, "")  # This raises if a group reference is invalid.
            position = found.end()
    except re.error as error:
        raise SettingError(
            f"ssl.principal.mapping.rules is not understood: {error}. Write such as "
            "RULE:^CN=([^,]*).*$/$1/L,DEFAULT."
        ) from None
    return tuple(rules)


def user_of(subject: Subject, rules: Iterable[PrincipalMappingRule]) -> str | None:
    """Return the name that the first matching rule gives, or None if no rule matches."""
    name = ",".join(
        "+".join(_format_attribute(*each) for each in part) for part in reversed(list(subject))
    )
    for rule in rules:
        if found := rule.pattern.fullmatch(name):
            user = found.expand(rule.replacement)
            return {"L": user.lower(), "U": user.upper()}.get(rule.case, user)
    return None


def _format_attribute(attribute: str, value: str) -> str:
    if attribute == "emailAddress":  # RFC 2253 has no name for this, so Java gives its encoding.
        return f"1.2.840.113549.1.9.1=#16{len(value):02x}{value.encode().hex()}"
    escaped = re.sub(r'[,+"\\<>;=]|^[ #]| $', r"\\\g<0>", value)
    return f"{_SHORT_NAMES.get(attribute, attribute)}={escaped}"

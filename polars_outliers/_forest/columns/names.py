"""What a column's name says, in any letter case or word style."""

import re
from dataclasses import dataclass
from typing import Self


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The last word of a name, or the first if it is "id".
_KEYS = _words(
    """barcode cod code cusip ean fips fk gtin guid iban id identifier idx imei isbn key msisdn
    pid pincode pk plz postal postcode rowname rownames sku ssn uid upc uuid zip zipcode"""
)
_NUMBERS = _words("no nr nbr num numb number # ref reference")
# Things that are given numbers. Alone, these are never an amount, but the next ones may be.
_UNITS_OF_STUDY = _words(
    """batch block city client cluster country county customer dept district firm group
    individual municipality obs participant patient plot psu region replicate respondent sector
    site state station store strata stratum student subj subject supplier user vendor wave zone"""
)
_NUMBERED = _UNITS_OF_STUDY | _words(
    """account acct agent animal application article badge bank bill booking branch card case
    check cheque claim company contract cust device doc doctor document driver emp employee
    family fax flight geo herd hh hospital house household index invoice item licence license
    litter loan lot machine member mobile order part passport person phone po policy precinct
    prod product receipt record ref reference registration room route routing row sample sch
    school seq sequence serial session shipment street tel telephone ticket tracking tract
    transaction trial txn unit vat village visit"""
)
# Any of these makes a name that of a count or an amount, whatever its other words.
_QUANTIFIERS = _words(
    """per count counts cnt total tot sum avg average mean median pct percent rate ratio share since
    until lines"""
)
_MEASURES = _words(
    """age amount amt area assets balance budget bytes cost debt depth distance duration elapsed
    expenses fee gdp height income length mass pop population price profit qty quantity revenue
    salary sales score size spend temp temperature tenure value volume wage weight width"""
)
_CALENDAR = {
    "year": _words("year yr yy yyyy yob fy"),
    "quarter": _words("quarter qtr"),
    "month": _words("month mon mo mth mnth"),
    "week": _words("week wk weekofyear woy"),
    "day of the year": _words("dayofyear doy yday julian"),
    "weekday": _words("weekday dayofweek dow wday"),
    "day": _words("day dayofmonth dom mday"),
    "hour": _words("hour hr hh hourofday"),
    "minute": _words("minute"),
    "second": _words("second"),
}
_PART_OF_WORD = {word: part for part, words in _CALENDAR.items() for word in words}
_DATES = _words("date datetime timestamp dob yearmonth yyyymm yyyymmdd ymd")
_TIMES = _DATES | _words("time ts at on dt epoch unix utc created updated modified period when")
_DURATIONS = _words("age tenure duration delay")
_FILLERS = _NUMBERS | _words("the of id key code")

_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Z]?[^\W\dA-Z_]+|[A-Z]|#")
_ENDINGS = "|".join(sorted(_NUMBERS | {"id", "key", "code", "fips"}))
_RUN_TOGETHER = re.compile(
    rf"({'|'.join(sorted(_NUMBERED | _KEYS))})({_ENDINGS})"
    r"|(.{3,}?)(year|month|hour|(?<!up)(?<!candi)date|timestamp|time)|(year|yr|month|mo)(built|sold)"
)
_ORDINARY_ID = re.compile(r"(a|ac|b|gr|k|l|m|o|p|u|v|br|sk)id$")  # paid, lipid, liquid, and so on
_PLURAL = re.compile(r"[^sui]s$|children|people")


@dataclass(frozen=True)
class Name:
    """The words of a column's name, in lower case and without digits."""

    words: tuple[str, ...]
    is_indexed: bool  # as in a wide table's "week12"

    @classmethod
    def of(cls, name: str) -> Self:
        """Split at case changes and punctuation, and take apart such words as "customerid"."""
        spaced = " ".join(_WORD.findall(name)).lower()
        spaced = re.sub(
            r"\b(day|week|hour) (?:of )?(?:the )?(day|week|month|year)$", r"\1of\2", spaced
        )
        words: list[str] = []
        for word in spaced.split():
            parts = None if word in _PART_OF_WORD else _RUN_TOGETHER.fullmatch(word)
            words += filter(None, parts.groups()) if parts else [word]
        return cls(tuple(words), name[-1:].isdigit())

    @property
    def is_quantity(self) -> bool:
        """Whether it counts or sums something, as in "n_id", "number_of_rooms", "cost_per_day"."""
        counts = self.words[:1] in [("n",), ("nb",), *((word,) for word in _NUMBERS - {"ref"})]
        return (counts and len(self.words) > 1) or not _QUANTIFIERS.isdisjoint(self.words)

    @property
    def is_measure(self) -> bool:
        """Whether it is a quantity, or ends in a word such as "price"."""
        return self.is_quantity or not _MEASURES.isdisjoint(self.words[-1:])

    @property
    def is_key(self) -> bool:
        """Whether whole numbers under this name are identifiers, whatever they look like."""
        if not self.words or self.is_quantity:
            return False
        *first, last = self.words
        is_numbered = last in _NUMBERS and not _NUMBERED.isdisjoint(first[-1:])
        is_unit = last in _UNITS_OF_STUDY and not (first or self.is_indexed)
        starts_with_id = first[:1] == ["id"] and not self.is_measure
        return last in _KEYS or is_numbered or is_unit or starts_with_id

    @property
    def may_be_key(self) -> bool:
        """Whether it would suit an identifier, but a measurement too: "phone", "cell_number"."""
        if not self.words or self.is_quantity:
            return False
        *first, last = self.words
        if last in _NUMBERS and first and _PLURAL.search(first[-1]):  # as in "rooms_number"
            return False
        ends_in_id = last.endswith("id") and not _ORDINARY_ID.search(last)
        return last in _NUMBERED or last in _NUMBERS or ends_in_id

    @property
    def calendar_part(self) -> str | None:
        """The part of a date that it names, such as "month" for "OrderMonth"."""
        parts = [_PART_OF_WORD[word] for word in self.words if word in _PART_OF_WORD]
        if self.is_measure or not parts or not _DURATIONS.isdisjoint(self.words):
            return None
        return parts[0] if "of" in self.words else parts[-1]  # "month_of_year", "birth_year_month"

    @property
    def is_bare(self) -> bool:
        """Whether it has one word that matters, as "month" and "month_no" do."""
        return sum(word not in _FILLERS for word in self.words) == 1

    @property
    def is_date(self) -> bool:
        """Whether it ends in a word for a date."""
        return not self.is_quantity and not _DATES.isdisjoint(self.words[-1:])

    @property
    def may_be_time(self) -> bool:
        """Whether it would suit a point in time."""
        return not self.is_measure and not _TIMES.isdisjoint(self.words)

"""Invented names and addresses, from the lists of given names, places and streets."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random

from .reading import expand, is_held_out, read_records, written, written_table

UNIT = re.compile(r"(thành phố|thị trấn|thị xã|tỉnh|quận|huyện|phường|xã) (.+)", re.IGNORECASE)
SHORT_UNITS = {
    "thành phố": "TP",
    "thị trấn": "TT",
    "thị xã": "TX",
    "quận": "Q",
    "huyện": "H",
    "phường": "P",
    "xã": "X",
}
LARGE_CITIES = re.compile("Hà Nội|Hồ Chí Minh|Đà Nẵng|Hải Phòng|Cần Thơ")
HOUSES = [
    *["{n} {street}", "Số {n} {street}", "{n} đường {street}", "Số {n}, đường {street}"] * 6,
    *expand("[Số {n} phố|{n}/{m}|{n}/{m}/{k}|{n}A|{n}B|Số nhà {n},|Đường|Hẻm {n}] {street}"),
    *expand("[Số {m} ngõ|Số {m}, ngách {k}, ngõ|Nhà {m} hẻm|Kiệt|Ngõ] {n} {street}"),
    *expand("[Tầng {k}, tòa nhà|Lầu {k},|Phòng {n}, chung cư|Căn hộ {m}, số] {n} {street}"),
    *expand("[Tổ {m}, khu phố {k}|Tổ dân phố {m}|Khóm {k}|{n} đường số {m}|{n} quốc lộ {k}]"),
    *expand("[Lô {m}, khu công nghiệp|Lô {m} KCN|Khu đô thị|KĐT|Khu dân cư|Chung cư] {village}"),
    *expand("[Đối diện|Gần|Cạnh|Sau] [chợ|trường tiểu học|nhà thờ|bưu điện|cầu] {village}"),
]
HAMLETS = [
    *["Thôn {village}", "Ấp {village}", "Thôn {k}", "Xóm {k}", "Ấp {k}"] * 2,
    *expand("[Xóm {k}, thôn|Đội {k}, thôn|Tổ {k}, ấp|Bản|Làng|Chợ|Ngã ba|Số {n}, ấp] {village}"),
    *expand("[Thôn|Xóm] [Đông|Đoài|Thượng|Hạ|Trung|Chùa|Mới|Đình]"),
]

Place = tuple[str, str, str]  # a ward, its district and its province, each with its unit


class People:
    """Full names with common parts more often than rare ones. A tenth of them is never made."""

    def __init__(self, sources: Path, random: Random) -> None:
        self.random = random
        self.parts: dict[str, tuple[list[str], list[int]]] = {}
        for kind, (row,) in written_table("names.txt").items():
            names, counts = zip(*(each.rsplit(" ", 1) for each in row.split(", ")), strict=True)
            self.parts[kind] = (list(names), list(itertools.accumulate(map(int, counts))))
        self.listed: dict[str, list[str]] = {"male": [], "female": []}
        for record in read_records(sources / "everyday/given_names.jsonl.gz"):
            heading, names_text = record["text"].split(": ")
            sex = "female" if " nữ " in heading else "male"
            self.listed[sex] += names_text.rstrip(".").split(", ")

    def part(self, kind: str) -> str:
        names, totals = self.parts[kind]
        return self.random.choices(names, cum_weights=totals)[0]

    def given_name(self) -> str:
        return self.part(self.random.choice(["male", "female"]))

    def full_name(self) -> str:
        chance = self.random.random
        sex = self.random.choice(["male", "female"])
        if chance() < 0.25:
            words = self.random.choice(self.listed[sex]).split()
        else:
            words = [self.part(f"{sex} middle"), self.part(sex)][chance() < 0.04 :]
        if words[0] not in ("Thị", "Văn"):
            if sex == "female" and chance() < 0.4:
                words.insert(0, "Thị")
            elif chance() < 0.1:
                words.insert(0, self.part("surname"))  # the mother's
        name = " ".join([self.part("surname"), *words])
        return self.full_name() if is_held_out(name, 10) else name


def read_places(sources: Path) -> list[Place]:
    places = []
    for record in read_records(sources / "everyday/places.jsonl.gz"):
        for line in record["text"].splitlines()[1:]:
            heading, _, wards = line.rstrip(".").partition(" gồm: ")
            district, province = heading.split(", ")
            places += [(ward, district, province) for ward in wards.split(", ") if ward]
    return places


def addresses(places: list[Place], random: Random) -> Iterator[str]:
    """Each ward in its real district and province, six times or more, in different styles."""
    streets = written("streets.txt")
    villages = [name for ward, _, _ in places if not (name := _split(ward)[1]).isdigit()]
    for place in places:
        rural = place[0].startswith("xã")
        for _ in range(6 if rural else 18 if LARGE_CITIES.search(place[2]) else 8):
            street = streets[int(len(streets) * random.random() ** 1.5)]
            if is_held_out(f"{street}, {place[0]}", 10):
                continue
            house = random.choice(HAMLETS if rural and random.random() < 0.8 else HOUSES).format(
                street=street,
                village=random.choice(villages),
                n=random.randint(1, 400),
                m=random.randint(1, 60),
                k=random.randint(1, 12),
            )
            style = random.choice(["full", "full", "full", "none", "none", "short", "mixed"])
            parts = [house, *(_written(unit, style, random) for unit in place)]
            if random.random() < 0.25:
                del parts[random.choice([0, 0, 0, 1, 1, 3])]
            yield random.choice([", "] * 8 + [" - ", " "]).join(parts)


def _split(place: str) -> tuple[str, str]:
    match = UNIT.fullmatch(place)
    return (match[1].lower(), match[2]) if match else ("", place)


def _written(place: str, style: str, random: Random) -> str:
    unit, name = _split(place)
    if style == "mixed":
        style = random.choice(["full", "none", "short"])
    if name == "Hồ Chí Minh" and random.random() < 0.6:
        return random.choice(["TP.HCM", "TP. HCM", "TPHCM", "TP. Hồ Chí Minh", "TP Hồ Chí Minh"])
    if style == "short" and unit not in ("", "tỉnh"):
        return SHORT_UNITS[unit] + random.choice([". ", ". ", ".", " "]) + name
    return place if style == "full" or name.isdigit() else name

"""A second verifier of a run folder. Usage: python verify_run.py RUN

It was written from docs/audit.md and docs/protocol.md, and shares no code with Fairsum, so that a
fault in one verifier does not hide in the other. Keep it so: when a format changes, change those
pages first, and this file from them. "A second verifier" in docs/audit.md lists its checks.
"""

import hashlib
import itertools
import json
import math
import ssl
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

Json = dict[str, Any]
Part = bytes | str | int
Words = NDArray[np.uint64]
Floats = NDArray[np.float64]
unhex = bytes.fromhex
EVIDENCE_HEADER = b"fairsum-evidence 1\n"
SEGMENT_BYTES = 2**21
TOLERANCE = 1e-6
NEVER_CHECKED = (
    "that the proposal is the one that you agreed to: compare its digest",
    "the manifest, the start record, any earlier run, and the order of records, against the plan",
    "the rounds, the validations and the model's digest",
    "figures other than counts, risks and rates, such as an AUC, a ratio, a gap or an interval",
    "which groups are shown or merged, and which figures are withheld or coarse",
    "the evidence for replay",
)


class VerificationError(Exception):
    """The run fails a check."""


def require(holds: object, failure: str) -> None:
    """Fail with this message unless the condition holds."""
    if not holds:
        raise VerificationError(failure)


@contextmanager
def failing_at(place: str) -> Iterator[None]:
    """Name the place of any failure. A file that is missing or malformed is a failure too."""
    try:
        yield
    except (VerificationError, OSError) as error:
        raise VerificationError(f"{place}: {error}") from error
    except (
        ArithmeticError,
        AttributeError,
        InvalidTag,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise VerificationError(f"{place}: not in the documented format ({error!r})") from error


def frame(purpose: str, *parts: Part) -> bytes:
    """The purpose and the parts, each behind its length."""
    framed = b""
    for part in (f"fairsum/v1/{purpose}", *parts):
        data = part.to_bytes(8) if isinstance(part, int) else part
        data = data.encode() if isinstance(data, str) else data
        framed += len(data).to_bytes(8) + data
    return framed


def digest(purpose: str, *parts: Part) -> bytes:
    """`H` of the protocol."""
    return hashlib.sha256(frame(purpose, *parts)).digest()


def derive(secret: bytes, purpose: str, *parts: Part) -> bytes:
    """`K` of the protocol."""
    return HKDF(SHA256(), 32, None, frame(purpose, *parts)).derive(secret)


def check_signature(card: Json, signature: str, purpose: str, *parts: Part) -> None:
    """Fail unless the card's owner signed these parts."""
    key = Ed25519PublicKey.from_public_bytes(unhex(card["identity_key"]))
    try:
        key.verify(unhex(signature), frame(purpose, *parts))
    except InvalidSignature:
        raise VerificationError(f"the {purpose} signature of {card['name']!r} is wrong") from None


def parse(text: bytes) -> Any:
    """Read JSON. A repeated key is refused, since two readers could take different values."""

    def unique(pairs: list[tuple[str, Any]]) -> Json:
        require(len(dict(pairs)) == len(pairs), "a key repeats")
        return dict(pairs)

    return json.loads(text.decode(), object_pairs_hook=unique)


def check_proposal(proposal: Json) -> bytes:
    """Check the signatures on the proposal and on its cards, and return its digest."""
    require(proposal["format"] in (1, 2), "only formats 1 and 2 are known")
    unsigned = {key: value for key, value in proposal.items() if key != "signature"}
    study = digest("proposal", json.dumps(unsigned, separators=(",", ":")))
    check_signature(proposal["coordinator"], proposal["signature"], "proposal", study)
    cards = [proposal["coordinator"], *proposal["sites"]]
    require(len({unhex(card["identity_key"]) for card in cards}) == len(cards), "a card repeats")
    for card in cards:
        owner = (card["format"], card["role"], card["name"], card["host"] or "")
        keys = (unhex(card["identity_key"]), ssl.PEM_cert_to_DER_cert(card["certificate"]))
        check_signature(card, card["signature"], "card", digest("card", *owner, *keys))
    return study


def signers(proposal: Json, entries: list[Any]) -> list[int]:
    """The places of the sites that signed. All must have, or in dropout mode the threshold."""
    sites = len(proposal["sites"])
    places = [place for place, entry in enumerate(entries) if entry is not None]
    needed = proposal["plan"]["aggregation"].get("threshold") or sites
    require(len(entries) == sites and len(places) >= needed, "too few sites signed")
    return places


def locate_sum(proposal: Json, records: list[Json], index: int) -> tuple[int, str]:
    """The step of an evaluation or a result, and the name of its folder of evidence."""
    record = records[index]
    method = proposal["plan"]["method"]
    levels = 0  # of a tree, apart from the last, which is the round's own sum
    if proposal["format"] == 2:
        phases = proposal["manifest"]["phases"]
        if record["type"] == "result":
            step = phases[record["phase"]]["first_step"] + record["number"] - 1
            return step, f"step-{step}"
        if not any(later["type"] == "evaluation" for later in records[index + 1 :]):
            sums = {name: phase["most_sums"] for name, phase in phases.items()}
            rounds = sum(count for name, count in sums.items() if name.endswith("round"))
            return sum(sums.values()) - 1, f"round-{rounds}"
        levels = sum(name.startswith("level ") for name in phases)
        step = phases["round"]["first_step"] - levels
    else:
        step = 0 if method["name"] == "evaluate" else 1 if proposal["noise"] else 2
        if method["name"] == "wfds" and method["smoothing"] != "none" and method["strength"] > 0:
            feature = next(iter(proposal["plan"]["data"]["features"].values()))
            step += not (proposal["noise"] and len(feature.get("shape", [])) == 1)
    before = Counter(earlier["type"] for earlier in records[:index])
    step += (levels + 1) * before["round"] + before["validation"] + before["evaluation"]
    return step, f"round-{record['round']}"


def mask(key: bytes, words: int) -> Words:
    """The first words of a key's mask."""
    stream = b""
    for segment, start in enumerate(range(0, 8 * words, SEGMENT_BYTES)):
        cipher = Cipher(algorithms.AES(key), modes.CTR(segment.to_bytes(12) + (2).to_bytes(4)))
        stream += cipher.encryptor().update(bytes(min(SEGMENT_BYTES, 8 * words - start)))
    return np.frombuffer(stream, "<u8")


def unmask(
    total: Words, unmasking: Json, signed: Json, survivors: list[int], hybrid: bool
) -> bytes:
    """Take the masks of dropout mode off `total`, in place, and return the dealers digest."""
    context = (unhex(signed["epoch"]), signed["counter"], unhex(unmasking["broadcast"]))
    public = {dealer["site"]: unhex(dealer["public_key"]) for dealer in unmasking["dealers"]}
    parts: list[Part] = []
    for dealer in unmasking["dealers"]:
        place = dealer["site"]
        secret = unhex(dealer["secret"])
        parts += [place, public[place], unhex(dealer["commitment"])]
        wrong = f"the secret of site {place + 1} is not the one that it committed to"
        needs_escrow = hybrid and place not in survivors
        has_escrow = dealer.get("escrow") is not None
        require(has_escrow == needs_escrow, f"site {place + 1} lacks its escrow, or needs none")
        if place in survivors:
            require(digest("self-mask-seed", secret) == unhex(dealer["commitment"]), wrong)
            total -= mask(derive(secret, "self-mask", *context), len(total))
            continue
        if hybrid:
            escrow = unhex(dealer["escrow"])
            require(digest("escrow", secret, escrow) == public[place], wrong)
            opened = AESGCM(derive(secret, "escrow-key")).decrypt(bytes(12), escrow, None)
            seeds = {peer: opened[32 * peer : 32 * peer + 32] for peer in survivors}
            keys = {peer: derive(seeds[peer], "hybrid-pair-mask", *context) for peer in seeds}
        else:
            private = X25519PrivateKey.from_private_bytes(secret)
            require(private.public_key().public_bytes_raw() == public[place], wrong)
            keys = {}
            for peer in survivors:
                shared = private.exchange(X25519PublicKey.from_public_bytes(public[peer]))
                keys[peer] = derive(shared, "pair-mask", *sorted((place, peer)), *context)
        for peer, key in keys.items():
            total += mask(key, len(total)) if place < peer else -mask(key, len(total))
    return digest("dealers", *context, *parts)


def add_vectors(proposal: Json, record: Json, folder: Path) -> Floats:
    """Check the vectors against their commitments, and return their sum's words after the third.

    Only the 64-bit lane means anything, and it comes first.
    """
    signed = record["signed"]
    places = signers(proposal, signed["sites"])
    files = {}
    for place in places:
        data = (folder / f"site-{place + 1}.bin").read_bytes()
        require(data.startswith(EVIDENCE_HEADER), f"site-{place + 1}.bin has an unknown format")
        files[place] = data.removeprefix(EVIDENCE_HEADER)
    require(len(set(map(len, files.values()))) == 1, "the vectors differ in length")
    vectors = [np.frombuffer(data, "<u8", len(data) // 8 - 4, 32) for data in files.values()]
    total: Words = np.stack(vectors).sum(axis=0)
    dealers = b""
    if proposal["plan"]["aggregation"].get("threshold"):
        unmasking = parse((folder / "unmasking.json").read_bytes())
        require(unmasking["format"] == 1, "unmasking.json has an unknown format")
        dealers = unmask(total, unmasking, signed, places, hybrid=proposal["format"] == 2)
    for place, data in files.items():
        commitment = digest("commitment", data[:32], data[32:], dealers).hex()
        wrong = f"site-{place + 1}.bin is not the vector that the site signed"
        require(commitment == signed["sites"][place]["commitment"], wrong)
    require(total[0] == len(places), "the masks do not cancel")
    require(total[1:3].tolist() == [record["saturated"], 0], "the sum does not give `saturated`")
    return np.asarray(total[3:].view(np.int64), dtype=np.float64)


def value_names(column: Json) -> list[str]:
    """The names of a label's classes or an attribute's values, without `unknown`."""
    if "edges" in column:
        edges = [edge if column.get("date") else f"{edge:.15g}" for edge in column["edges"]]
        between = [f"{low} to <{high}" for low, high in itertools.pairwise(edges)]
        return [f"<{edges[0]}", *between, f">={edges[-1]}"]
    names = list(column["values"])
    other = "other"
    while other in (name.strip().casefold() for name in names):
        other += " (unlisted)"
    return [*names, other] if column.get("other") else names


class Cells:
    """An evaluation's sum, by cell and label.

    `everyone` has the outcomes behind the counts and rates, and `labelled` those by which the
    losses are divided. With noise, each is fitted on its own.
    """

    def __init__(self, proposal: Json, words: Floats) -> None:
        self.plan = proposal["plan"]
        self.noise = proposal["noise"]
        data = self.plan["data"]
        self.attributes = {
            name: [*value_names(c), "unknown"] for name, c in data["attributes"].items()
        }
        self.labels = [
            value for c in (data.get("label") or {}).values() for value in value_names(c)
        ]
        classes = len(self.labels)
        cells = list(itertools.product(*self.attributes.values()))
        self.values = {
            name: np.array([cell[n] for cell in cells]) for n, name in enumerate(self.attributes)
        }
        self.cap = (
            2.0
            if self.plan["method"]["loss"] == "brier"
            else round(math.log(classes or 1) + 2.3, 1)
        )
        design = self.design(len(cells)) if self.noise else None
        rows = len(cells) if design is None else len(design)
        if proposal["format"] == 2:
            fields = proposal["manifest"]["phases"]["evaluation"]["fields"]
            shape = fields["outcomes"]["shape"]
            scales = [fields[name]["scale"] for name in ("outcomes", "loss") if name in fields]
            sigma = fields["outcomes"]["noise"]
        else:
            shape = [rows, classes, 2]
            scales, sigma = self.encoding_of_format_1(len(proposal["sites"]))
        outcomes, loss, _ = np.split(words, math.prod(shape) + np.array([0, rows * classes]))
        self.everyone = outcomes.reshape(*shape[:3], -1).sum(axis=3) / scales[0]  # over any bands
        self.labelled = self.everyone[:, :classes]
        self.loss = loss.reshape(rows, classes) / scales[-1]
        fewest_unlabelled = self.plan["evaluation"]["min_cell"]
        if design is not None:
            deviation = sigma * math.sqrt(2 * len(proposal["sites"]))  # of a label's count in a row
            fit = self.fit(design, self.everyone, deviation)
            self.everyone = np.tensordot(fit, self.everyone, 1)
            visible = 3 * deviation * np.linalg.norm(fit.sum(axis=0))
            fewest_unlabelled = max(fewest_unlabelled, visible)
            fit = self.fit(design, self.labelled, deviation)
            self.labelled = np.tensordot(fit, self.labelled, 1)
            self.loss = fit @ self.loss + self.cap / 2 * self.labelled.sum(axis=2)
        if classes and self.everyone[:, classes:].sum() < fewest_unlabelled:
            self.everyone = self.labelled

    def fit(self, design: Floats, outcomes: Floats, deviation: float) -> Floats:
        """The least-squares map from rows to cells, with 0 for an `unknown` lost in the noise."""
        whole_fit = np.linalg.pinv(design)
        design = design.copy()
        for values in self.values.values():
            unknown = whole_fit[values == "unknown"].sum(axis=0)
            noise = deviation * math.sqrt(outcomes.shape[1]) * np.linalg.norm(unknown)
            if unknown @ outcomes.sum(axis=(1, 2)) <= 3 * noise:
                design[:, values == "unknown"] = 0
        return np.asarray(np.linalg.pinv(design, 1e-10), dtype=np.float64)

    def design(self, cells: int) -> Floats:
        """The matrix that maps cells to the rows of a private evaluation's tables."""
        method = self.plan["method"]
        groups = method.get("groups") or [method.get("attribute")]
        grouped = tuple(name for name in self.attributes if name in groups)
        tables = Counter([tuple(self.attributes), *((name,) for name in self.attributes), grouped])
        rows = []
        for table, times in tables.items():
            for values in itertools.product(*(self.attributes[name] for name in table)):
                rows.append(np.full(cells, math.sqrt(times / tables.total())))
                for name, value in zip(table, values, strict=True):
                    rows[-1] *= self.values[name] == value
        return np.array(rows)

    def encoding_of_format_1(self, sites: int) -> tuple[list[float], float]:
        """The scales of `outcomes` and `loss`, and one site's noise on the former."""
        if not self.noise:
            return [1, 2 ** (((2**63 - 1) // sites).bit_length() - 31)], 0
        scales: list[float] = []
        for bound, share in ((self.cap / 2, 0.35), (1, 0.45)):
            spread = (1 if len(self.labels) == 2 else 0.92) / (share * self.noise["honest_sites"])
            sigma = bound * self.noise["multipliers"]["evaluation"] * math.sqrt(spread)
            most = bound * self.plan["privacy"]["max_records"] + 10 * sigma * math.sqrt(sites)
            scales.insert(0, min((2**52 - sites) / most, 2**20 / sigma))
        return scales, sigma

    def figures(self, group: dict[str, str]) -> dict[str, float]:
        """A group's exact counts, risk and rates. One without a denominator is NaN."""
        inside = np.ones(self.everyone.shape[:2])
        for name, merged in group.items():
            known = self.attributes.get(name, self.labels)
            parts = [each for each in known if f" + {each} + " in f" + {merged} + "]
            members = [merged] if merged in known else parts
            require(len(" + ".join(members)) == len(merged), f"the plan has no group {group}")
            if name in self.attributes:
                inside *= np.isin(self.values[name], members)[:, None]
            else:
                inside *= [label in members for label in [*known, None][: inside.shape[1]]]
        classes = len(self.labels)
        everyone = (self.everyone * inside[:, :, None]).sum(axis=0)
        wrong, right = everyone[:classes].T
        by_label = wrong + right
        count = everyone.sum()
        labelled = by_label.sum()
        exact = {"count": float(max(round(count), 0)), "labelled": max(round(labelled), 0)}
        if self.plan["data"].get("weight"):
            return exact
        loss = (self.loss * inside[:, :classes]).sum()
        with_loss = (self.labelled * inside[:, :classes, None]).sum()
        ratios = {"risk": (loss, with_loss), "accuracy": (right.sum(), labelled)}
        if classes <= 2:
            flagged = everyone[0, 0] + everyone[1:2, 1].sum() + everyone[2:, 0].sum()
            is_below = self.plan["method"].get("favourable") == "below"
            ratios["selection_rate"] = (count - flagged if is_below else flagged, count)
        if classes == 2:
            ratios["true_positive_rate"] = (right[1], by_label[1])
            ratios["false_negative_rate"] = (wrong[1], by_label[1])
            ratios["false_positive_rate"] = (wrong[0], by_label[0])
            ratios["prevalence"] = (by_label[1], labelled)
            ratios["precision"] = (right[1], right[1] + wrong[0])
        for name, (part, whole) in ratios.items():
            most = 1 if name != "risk" else self.cap if self.noise else math.inf
            exact[name] = np.clip(part / whole, 0, most) if whole else math.nan
        return exact


def check_figures(cells: Cells, figures: Json) -> Iterator[str]:
    """Compare each row's published figures with the sum, and yield how each was checked."""
    for row in [figures["overall"], *figures["groups"], *figures["training_groups"]]:
        coarse = row.get("bounds", {}) | row.get("rounded", {})
        for name, exact in cells.figures(row["group"]).items():
            logged = [] if row.get(name) is None else [row[name]]
            if logged or name in coarse:
                low, high = coarse.get(name, logged * 2)
                agrees = all(low - TOLERANCE <= x <= high + TOLERANCE for x in (exact, *logged))
                require(agrees, f"the sum does not give the {name} of {row['group'] or 'all'}")
                yield "coarse figures, against their ends" if name in coarse else "exact figures"


def check_log(proposal: Json, study: bytes, path: Path) -> tuple[list[Json], list[bytes]]:
    """Check the chain, and the coordinator's signatures. Return the records and their heads."""
    records: list[Json] = []
    heads: list[bytes] = []
    for index, line in enumerate(path.read_bytes().removesuffix(b"\n").split(b"\n")):
        with failing_at(f"record {index}"):
            entry = parse(line)
            ending = f',"signature":"{entry["signature"]}"}}'.encode()
            require(len(ending) == 144 and line.endswith(ending), "it does not end in a signature")
            head = digest("log-record", line.removesuffix(ending) + b"}")
            check_signature(proposal["coordinator"], entry["signature"], "log-record", head)
            link = (index, (heads[-1] if heads else study).hex())
            require((entry["index"], entry["previous"]) == link, "the hash chain is broken")
        records.append(entry["record"])
        heads.append(head)
    return records, heads


def verify(run: Path) -> list[str]:
    """Check a run folder. Return lines that say what was checked, and what was not."""
    proposal = parse((run / "proposal.json").read_bytes())
    study = check_proposal(proposal)
    records, heads = check_log(proposal, study, run / "audit.jsonl")
    types = [record["type"] for record in records]
    require(types[0] == "start" and types[-2:] == ["end", "seal"], "the log is not sealed")
    end, seal = records[-2:]
    sites = proposal["sites"]
    for place in signers(proposal, seal["signatures"]):
        check_signature(sites[place], seal["signatures"][place], "end", study, heads[-2])
    require(end["stopped"] is None, f"the run stopped early: {end['stopped']!r}")
    checked = Counter({"records, in one signed chain that the sites sealed": len(records)})
    unchecked = dict.fromkeys(NEVER_CHECKED)
    if end["model_file_sha256"] is not None:
        model = hashlib.sha256((run / "model.safetensors").read_bytes()).hexdigest()
        require(model == end["model_file_sha256"], "model.safetensors is not the log's model")
        checked["model files, against the hash in the log"] = 1
    for index, record in enumerate(records):
        if record["type"] not in ("evaluation", "result"):
            continue
        with failing_at(f"record {index}"):
            step, folder = locate_sum(proposal, records, index)
            signed = record["signed"]
            head = next(heads[i] for i in reversed(range(index)) if types[i] != "interruption")
            epochs = [r["epoch"] for r in records[:index] if r["type"] == "epoch"]
            require([signed["epoch"]] == epochs[-1:], "the sites signed in another epoch")
            require(signed["head"] == head.hex(), "the sites signed another log")
            context = (study, step, unhex(signed["epoch"]), signed["counter"], head)
            for place in signers(proposal, signed["sites"]):
                entry = signed["sites"][place]
                parts = (*context, unhex(entry["commitment"]))
                check_signature(sites[place], entry["signature"], "contribution", *parts)
                checked["sites' signatures on masked vectors"] += 1
            if not (run / "evidence").exists():
                unchecked["ANY SUM OR FIGURE, because the folder has no evidence"] = None
                continue
            words = add_vectors(proposal, record, run / "evidence" / folder)
            checked["sums of signed vectors, whose masks cancel"] += 1
            phase = {"kind": "evaluation", "version": 1}
            if proposal["format"] == 2:
                phase = proposal["manifest"]["phases"][record.get("phase", "evaluation")]
            if phase["kind"] != "evaluation" or phase["version"] not in (1, 2):
                unchecked[f"any figure of {phase['kind']!r}, version {phase['version']}"] = None
                continue
            if proposal["noise"] and proposal["plan"]["method"].get("bands"):
                unchecked["any figure of a score with both bands and noise"] = None
                continue
            if proposal["plan"]["data"].get("weight"):
                unchecked["risks and rates, because the records have weights"] = None
            cells = Cells(proposal, words)
            checked.update(check_figures(cells, record["figures"]))
    lines = [f"checked: the proposal {study.hex()}, and its cards"]
    lines += [f"checked: {what}: {count}" for what, count in checked.items()]
    return lines + [f"not checked: {what}" for what in unchecked]


def main(arguments: list[str]) -> int:
    """Print the outcome, and return the exit code."""
    if len(arguments) != 1:
        print("Usage: python verify_run.py RUN", file=sys.stderr)
        return 2
    try:
        with failing_at(arguments[0]):
            print(*verify(Path(arguments[0])), sep="\n")
    except VerificationError as error:
        print(f"FAILED: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

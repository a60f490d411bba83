"""A party's private keys, and the home folder that keeps them."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from federation import documents
from federation.addresses import as_ip, check_host
from federation.cards import Card, Role, issue_card
from federation.errors import InputError
from federation.storage import is_unused, read_file, write_file

CARD_FILE = "card.json"
_IDENTITY_FILE = "identity.key"
_TLS_FILE = "tls.key"
_VALIDITY = timedelta(days=5 * 365)
_CLOCK_SKEW = timedelta(days=1)
_COMMANDS = {"coordinator": "fairsum coordinator init", "site": "fairsum participant init"}


@dataclass(frozen=True)
class Identity:
    card: Card
    key: Ed25519PrivateKey = field(repr=False)
    tls_key: bytes = field(repr=False)


def _pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _certificate(key: ec.EllipticCurvePrivateKey, host: str | None) -> x509.Certificate:
    serial = x509.random_serial_number()
    # TLS looks trust roots up by subject, so each needs its own. Nothing else reads it.
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"fairsum {serial:x}")])
    usage = ExtendedKeyUsageOID.SERVER_AUTH if host else ExtendedKeyUsageOID.CLIENT_AUTH
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
    )
    if host:
        ip = as_ip(host)
        name = x509.IPAddress(ip) if ip else x509.DNSName(host)
        builder = builder.add_extension(x509.SubjectAlternativeName([name]), critical=False)
    return builder.sign(key, hashes.SHA256())


def _generate(role: Role, name: str, host: str | None) -> Identity:
    # gRPC refuses Ed25519 certificates, so TLS has a P-256 key of its own.
    key, tls_key = Ed25519PrivateKey.generate(), ec.generate_private_key(ec.SECP256R1())
    card = issue_card(role, name, host, key, _certificate(tls_key, host))
    return Identity(card, key, _pem(tls_key))


def new_site(name: str) -> Identity:
    return _generate("site", name.strip(), None)


def new_coordinator(host: str) -> Identity:
    try:
        check_host(host)
    except ValueError as error:
        raise InputError(f"--host: {error}.") from error
    return _generate("coordinator", "coordinator", host)


def create_home(home: Path, identity: Identity) -> None:
    if not is_unused(home):
        raise InputError(
            f"{home} exists and is not empty. Keys are never overwritten: name a new folder."
        )
    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    write_file(home / _IDENTITY_FILE, _pem(identity.key), secret=True)
    write_file(home / _TLS_FILE, identity.tls_key, secret=True)
    documents.save(home / CARD_FILE, identity.card)


def _load_key(path: Path, public_key: object) -> PrivateKeyTypes:
    try:
        key = serialization.load_pem_private_key(read_file(path, "key"), password=None)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a private key. Restore it from a backup.") from error
    if key.public_key() != public_key:
        raise InputError(f"{path} does not belong to the card beside it. Restore the home.")
    return key


def load_identity(home: Path, role: Role) -> Identity:
    if not (home / CARD_FILE).is_file():
        raise InputError(f"{home} is not a Fairsum home. Make one with `{_COMMANDS[role]}`.")
    card = documents.load(Card, home / CARD_FILE, "card")
    if card.role != role:
        raise InputError(f"{home} is the home of a {card.role}; this command needs a {role}'s.")
    key = _load_key(home / _IDENTITY_FILE, card.identity)
    assert isinstance(key, Ed25519PrivateKey)  # its public half is the card's
    return Identity(card, key, _pem(_load_key(home / _TLS_FILE, card.x509.public_key())))

"""The certificate that the webhook serves, and the making of one."""

import datetime
import ipaddress
import logging
import ssl
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID
from msgspec import Struct

from tonnage.model.errors import InputError

log = logging.getLogger(__name__)

_LIFETIME = datetime.timedelta(days=3650)
_CLOCK_SKEW = datetime.timedelta(hours=1)
_PEM = serialization.Encoding.PEM


class ReloadingTls:
    """A TLS context that reloads its files when they change, and keeps the last good pair."""

    def __init__(self, cert: Path, key: Path) -> None:
        self._files = cert, key
        self._version = self._version_on_disk()
        self.context = self._latest = self._load()
        self.context.sni_callback = self._choose

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, context: object) -> None:
        if (version := self._version_on_disk()) != self._version:
            self._version = version
            try:
                self._latest = self._load()
                log.info("reloaded the certificate")
            except InputError as error:
                log.warning("the last good certificate stays in use: %s", error)
        connection.context = self._latest

    def _version_on_disk(self) -> object:
        try:
            return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, self._files)]
        except OSError:
            return None

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        files = " and ".join(map(str, self._files))
        try:
            context.load_cert_chain(*self._files, password="")
        except ssl.SSLError:
            remedy = "Give both as PEM, the key without a passphrase"
            raise InputError("these are not a certificate and its key", remedy, file=files) from None
        except OSError as error:
            raise InputError(f"cannot be read ({error.strerror})", "Check the paths", file=files) from None
        return context


class Issued(Struct, frozen=True):
    """A certificate, its key and its authority, in PEM. The authority's key is discarded after signing."""

    authority: bytes
    cert: bytes
    key: bytes


def issue(hosts: Sequence[str]) -> Issued:
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer, now = x509.Name.from_rfc4514_string("CN=tonnage-webhook-ca"), datetime.datetime.now(datetime.UTC)

    def begin(subject: x509.Name, public: ec.EllipticCurvePublicKey, *, ca: bool) -> x509.CertificateBuilder:
        serial, signer = x509.random_serial_number(), authority_key.public_key()
        return (
            x509.CertificateBuilder(issuer, subject, public, serial, now - _CLOCK_SKEW, now + _LIFETIME)
            .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
            .add_extension(_usage(ca=ca), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer), critical=False)
        )

    authority = begin(issuer, authority_key.public_key(), ca=True)
    server = (
        begin(x509.Name.from_rfc4514_string("CN=tonnage-webhook"), key.public_key(), ca=False)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return Issued(
        authority.sign(authority_key, hashes.SHA256()).public_bytes(_PEM),
        server.sign(authority_key, hashes.SHA256()).public_bytes(_PEM),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def certificates_in(pem: bytes) -> bytes:
    """Returns only the certificates, so that a key in the same file is never published."""
    try:
        return b"".join(cert.public_bytes(_PEM) for cert in x509.load_pem_x509_certificates(pem))
    except ValueError:
        raise InputError("holds no certificate", "Give the authority's certificate as PEM") from None


def _usage(*, ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not ca,
        key_cert_sign=ca,
        crl_sign=ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)

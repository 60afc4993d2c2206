"""TLS to the broker. Its certificate and its host name are always checked."""

import os
import ssl
import tempfile
from functools import lru_cache

from broker.endpoint import Tls
from broker.transport import AccessDenied

WANTS_CERTIFICATE = "it wants a client certificate from a CA that it knows"

# What a server says when it wants a client certificate, or another one.
_CLIENT_ALERTS = ("CERTIFICATE_REQUIRED", "UNKNOWN_CA", "BAD_CERTIFICATE", "ALERT_CERTIFICATE")


@lru_cache(maxsize=16)
def context(tls: Tls) -> ssl.SSLContext:
    """Raises ValueError if a certificate or the key cannot be used."""
    try:
        made = ssl.create_default_context(cadata=tls.ca or None)
    except (ssl.SSLError, TypeError, ValueError):
        raise ValueError("the CA is not a certificate in PEM form") from None
    made.minimum_version = ssl.TLSVersion.TLSv1_2
    if tls.certificate:
        # Python takes a key from a file alone.
        with tempfile.TemporaryDirectory() as private:
            path = os.path.join(private, "client.pem")
            with open(path, "w", encoding="utf-8") as file:
                file.write(f"{tls.certificate}\n{tls.key}\n")
            try:
                made.load_cert_chain(path, password="")  # or it would ask on the terminal
            except ssl.SSLError:
                raise ValueError(
                    "the client certificate and its key must match, and be in PEM form "
                    "with no passphrase"
                ) from None
    return made


def distrust(error: object) -> AccessDenied | None:
    """The refusal that `error` amounts to, if either side did not accept the other's TLS."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return AccessDenied(
            f"its certificate is not to be trusted: {error.verify_message.rstrip('.')}; "
            "check the host's name and the CA"
        )
    reason = str(getattr(error, "reason", "")) if isinstance(error, ssl.SSLError) else ""
    if any(alert in reason for alert in _CLIENT_ALERTS):
        return AccessDenied(WANTS_CERTIFICATE)
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return AccessDenied("it does not speak TLS on that port")
    return None

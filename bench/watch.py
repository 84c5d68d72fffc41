"""Catching up on public logs with 1,000 watches, and a real Sigsum log beside `sigsum-monitor`."""

from __future__ import annotations

import base64
import datetime
import gzip
import hashlib
import http.client
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import inputs
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from harness import ONLOOKER, Cost, cached, free_port, measure, median, serving, table

from monitor import nginx

WATCHES = 1000
# One entry in this many is in a watched name.
PLANTED_EVERY = 20_000
PLACEHOLDER = "x" * 16
GZIPPED = "location /tile/data/ { add_header Content-Encoding gzip; }"


def name_of(index: int) -> str:
    return watched(index // PLANTED_EVERY) if index % PLANTED_EVERY == 0 else f"other{index:011}"


def watched(number: int) -> str:
    return f"watch{number:011}"


def certificate_maker(names: list[x509.GeneralName], use_rsa: bool, more_extensions: int) -> Callable[[int], bytes]:
    """Copies of one certificate, each with its own name and with random bytes in place of its key and signature."""
    key = rsa.generate_private_key(65537, 2048) if use_rsa else ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={PLACEHOLDER}.example,O=Bench,C=US")
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1 << 140, now, now)
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    for number in range(more_extensions):
        oid = x509.ObjectIdentifier(f"1.3.6.1.4.1.57264.1.{9 + number}")
        builder = builder.add_extension(x509.UnrecognizedExtension(oid, b"\x0c\x30" + b"a" * 48), critical=False)
    der = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.DER)
    spki = key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    random_bytes = 250 if use_rsa else 60

    def make(index: int) -> bytes:
        own = der.replace(PLACEHOLDER.encode(), name_of(index).encode())
        own = own.replace(spki, spki[:-random_bytes] + os.urandom(random_bytes))
        return own[:-random_bytes] + os.urandom(random_bytes)

    return make


def sumdb_log(out: Path, entries: int) -> None:
    def line(index: int, suffix: str) -> bytes:
        return f"github.com/{name_of(index)}/module v1.2.3{suffix} h1:".encode() + base64.b64encode(os.urandom(32))

    def bundle(indices: range) -> inputs.Bundle:
        records = [line(index, "") + b"\n" + line(index, "/go.mod") + b"\n" for index in indices]
        return records, b"".join(record + b"\n" for record in records)

    inputs.write_log(out, entries, "go.sum database tree", "data", bundle)
    (out / "checkpoint").rename(out / "latest")
    (out / "tile/8").symlink_to(".")


def ct_log(out: Path, entries: int) -> None:
    names: list[x509.GeneralName] = [x509.DNSName(f"{host}{PLACEHOLDER}.example") for host in ["", "www.", "*.cdn."]]
    make = certificate_maker(names, use_rsa=True, more_extensions=8)

    def bundle(indices: range) -> inputs.Bundle:
        certificates = [make(index) for index in indices]
        timestamped = [bytes(10) + len(der).to_bytes(3, "big") + der + bytes(2) for der in certificates]
        tile = b"".join(entry + b"\0\x40" + bytes(64) for entry in timestamped)
        return [bytes(2) + entry for entry in timestamped], gzip.compress(tile, 1)

    inputs.write_log(out, entries, "bench.example/ct", "data", bundle)


def rekor_log(out: Path, entries: int) -> None:
    workflow = f"https://github.com/{PLACEHOLDER}/app/.github/workflows/release.yml@refs/tags/v1"
    make = certificate_maker([x509.UniformResourceIdentifier(workflow)], use_rsa=False, more_extensions=20)

    def entry(index: int) -> bytes:
        digest, content, certificate = (
            base64.b64encode(raw).decode() for raw in [os.urandom(32), os.urandom(71), make(index)]
        )
        verifier = {"keyDetails": "PKIX_ECDSA_P256_SHA_256", "x509Certificate": {"rawBytes": certificate}}
        spec = {
            "data": {"algorithm": "SHA2_256", "digest": digest},
            "signature": {"content": content, "verifier": verifier},
        }
        body = {"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": {"hashedRekordV002": spec}}
        return json.dumps(body, separators=(",", ":")).encode()

    def bundle(indices: range) -> inputs.Bundle:
        return inputs.length_prefixed([entry(index) for index in indices])

    inputs.write_log(out, entries, "bench.example/rekor", "entries", bundle)


def catch_up(kind: str, url: str, key: str, watches: list[str], planted: int) -> Cost:
    with tempfile.TemporaryDirectory() as work:
        state = Path(work) / "state"
        (Path(work) / "watches").write_text("\n".join(watches))
        flags = ["--kind", kind, "--log", url, "--log-key", key, "--watch-file", f"{work}/watches"]

        def once() -> Cost:
            shutil.rmtree(state, ignore_errors=True)
            return measure([ONLOOKER, "monitor", *flags, "--state", state, "--once"])

        cost = median(3, once)
        found = subprocess.check_output([ONLOOKER, "monitor", "matches", "--state", state, "--json"]).splitlines()
        if len(found) != planted:
            sys.exit(f"{kind}: {len(found)} matches, where {planted} were planted")
    return cost


def row(name: str, entries: int, cost: Cost) -> list[str]:
    return [
        name,
        f"{entries:,}",
        f"{entries / cost.seconds:,.0f}",
        f"{cost.cpu_seconds / entries * 1e6:.1f}",
        f"{cost.mib:.0f}",
    ]


def tiled_kind(kind: str, entries: int, write: Callable[[Path, int], None], watch: str) -> list[str]:
    log = cached(f"{kind}-{entries}", lambda out: write(out, entries))
    watches = [watch.format(watched(number)) for number in range(WATCHES)]
    with nginx(log, GZIPPED if kind == "static-ct" else "") as url:
        cost = catch_up(kind, url, str(log / "log.vkey"), watches, entries // PLANTED_EVERY)
    return row(f"`{kind}`", entries, cost)


def fill_sigsum(port: int, submitters: list[ed25519.Ed25519PrivateKey], leaves: int) -> None:
    other = ed25519.Ed25519PrivateKey.generate()
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def ask(method: str, path: str, body: str | None = None) -> bytes:
        connection.request(method, path, body)
        return connection.getresponse().read()

    for index in range(leaves):
        key = submitters[index // PLANTED_EVERY] if index % PLANTED_EVERY == 0 else other
        message = random.randbytes(32)
        signature = key.sign(b"sigsum.org/v1/tree-leaf\0" + hashlib.sha256(message).digest())
        public = key.public_key().public_bytes_raw()
        ask("POST", "/add-leaf", f"message={message.hex()}\nsignature={signature.hex()}\npublic_key={public.hex()}\n")
    while not ask("GET", "/get-tree-head").startswith(f"size={leaves}\n".encode()):
        time.sleep(0.2)


def sigsum_monitor(work: str, key_files: list[str], leaves: int) -> Cost:
    """It never exits, so it is timed until it says that it has read every leaf."""
    started = time.perf_counter()
    with subprocess.Popen(
        ["sigsum-monitor", "-p", "policy", *key_files], cwd=work, stdout=subprocess.PIPE, text=True
    ) as peer:
        next(line for line in peer.stdout or [] if line.endswith(f"total processed {leaves}\n"))
        seconds = time.perf_counter() - started
        status = Path(f"/proc/{peer.pid}/status").read_text()
        peer.terminate()
        usage = os.wait4(peer.pid, 0)[2]
    return Cost(seconds, usage.ru_utime + usage.ru_stime, int(status.split("VmHWM:")[1].split()[0]) / 1024)


def beside_sigsum_monitor(leaves: int) -> list[list[str]]:
    os.environ["GODEBUG"] = "httpmuxgo121=0"
    submitters = [ed25519.Ed25519PrivateKey.generate() for _ in range(WATCHES)]
    keys = [
        key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
        for key in submitters
    ]
    port = free_port()
    with tempfile.TemporaryDirectory() as work:
        subprocess.run(["sigsum-key", "generate", "-o", "log"], cwd=work, check=True)
        subprocess.run(["sigsum-mktree", "--sth-file", "sth", "--mode", "empty"], cwd=work, check=True)
        log_key = subprocess.check_output(["sigsum-key", "to-hex", "-k", "log.pub"], cwd=work, text=True).strip()
        for number, key in enumerate(keys):
            (Path(work) / f"{number}.pub").write_text(key + "\n")
        server = [
            "sigsum-log-primary",
            "--backend=ephemeral",
            "--interval=1s",
            f"--key-file={work}/log",
            f"--sth-file={work}/sth",
        ]
        server += [f"--external-endpoint=127.0.0.1:{port}", f"--internal-endpoint=127.0.0.1:{free_port()}"]
        with serving(server, port) as url:
            (Path(work) / "policy").write_text(f"log {log_key} {url}\nquorum none\n")
            fill_sigsum(port, submitters, leaves)
            ours = catch_up("sigsum", url, log_key, keys, leaves // PLANTED_EVERY)
            theirs = median(3, lambda: sigsum_monitor(work, [f"{number}.pub" for number in range(WATCHES)], leaves))
    return [row("`sigsum`", leaves, ours), row("The same log under `sigsum-monitor`", leaves, theirs)]


def main() -> None:
    rows = [
        tiled_kind("sumdb", 2_000_000, sumdb_log, "github.com/{}"),
        tiled_kind("static-ct", 300_000, ct_log, "{}.example"),
        tiled_kind("rekor", 200_000, rekor_log, "https://github.com/{}/*"),
        *beside_sigsum_monitor(100_000),
    ]
    table(["Log", "Entries", "Entries a second", "CPU µs an entry", "Peak MiB"], rows)


if __name__ == "__main__":
    main()

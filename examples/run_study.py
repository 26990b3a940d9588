"""Runs a study on this machine as it would run on four: three sites, and a coordinator.

Each site has its own table, policy, key and process. Its SuperNode reaches the SuperLink over
TLS with node authentication. The table is the American National Election Study of 1996, which is in
the public domain and comes with statsmodels. Everything that is started is stopped.
"""

import argparse
import contextlib
import datetime
import ipaddress
import json
import os
import pathlib
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from statsmodels.datasets import anes96

import radojax as rj

APP, PROGRAMS = pathlib.Path(__file__).with_name("study"), pathlib.Path(sys.executable).parent
NAMES = ("north", "south", "west")
SCHEMA = rj.Schema(
    numbers=["age", "income", "selfLR", "TVnews"],
    categories={"school": ["high school", "college", "degree"]},
    classes=["Clinton", "Dole"],
)


def table():
    data = anes96.load_pandas().data
    school = np.array(SCHEMA.categories["school"])[np.digitize(data["educ"], [4, 6])]
    return data.assign(school=school, vote=np.where(data["vote"], "Dole", "Clinton"))


def write_sites(folder):
    """What each site would set up for itself."""
    keys = {name: rj.secure.SiteKey.generate() for name in NAMES}
    for number, (name, key) in enumerate(keys.items()):
        (home := folder / name).mkdir()
        table()[number :: len(NAMES)].to_csv(home / "rows.csv", index=False)
        SCHEMA.save(home / "schema.json")
        key.save(home / "site.key")
        (home / "site.toml").write_text(
            'table = "rows.csv"\nlabel = "vote"\nschema = "schema.json"\nkey = "site.key"\n'
            f"roster = {json.dumps([key.public for key in keys.values()])}\n"
            "trust_learner = true\n[policy]\nmin_examples = 50\nmin_cell = 5\n"
        )


def write_credentials(folder):
    """A self-signed certificate for the SuperLink, and a key with which each node proves itself."""
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    key, now = ec.generate_private_key(ec.SECP384R1()), datetime.datetime.now(datetime.UTC)
    subject, hour = x509.Name.from_rfc4514_string("CN=study"), datetime.timedelta(hours=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), x509.random_serial_number(), now - hour, now + hour
    )
    certificate = builder.add_extension(loopback, False).sign(key, hashes.SHA384())
    (folder / "link.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "link.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    for name in NAMES:
        key, ssh = ec.generate_private_key(ec.SECP384R1()), serialization.PublicFormat.OpenSSH
        private = key.private_bytes(pem, serialization.PrivateFormat.OpenSSH, plain)
        (folder / name / "node.key").write_bytes(private)
        (folder / name / "node.pub").write_bytes(
            key.public_key().public_bytes(serialization.Encoding.OpenSSH, ssh)
        )


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(count)
        ]


class Processes(contextlib.ExitStack):
    """Starts programs, and stops them with all their children on the way out."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.running = folder, {}
        self.environment = os.environ | {
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "FLWR_HOME": str(folder),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",  # A node otherwise looks once a second.
            "NO_PROXY": "127.0.0.1",
        }

    def start(self, name, *command, home=None):
        log = self.enter_context(open(self.folder / f"{name}.log", "wb"))  # noqa: SIM115
        self.running[name] = process = subprocess.Popen(
            list(map(str, command)),
            env=self.environment | {"FLWR_HOME": str(home or self.folder)},
            cwd=self.folder,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.callback(self.stop, process)
        return process

    @staticmethod
    def stop(process):
        for kind in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, kind)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def wait_until(self, what, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            for name, process in self.running.items():
                if process.poll():
                    raise SystemExit(f"{name} failed:\n{self.log(name)}")
            if time.monotonic() > deadline:
                raise SystemExit(f"Gave up waiting for {what}.")
            time.sleep(0.2)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run(folder, processes):
    """Returns the path of the summary."""
    link, *ports = free_ports(1 + len(NAMES))
    certificate, output = folder / "link.crt", folder / "summary.csv"
    (folder / "config.toml").write_text(
        f'[superlink]\ndefault = "local"\n[superlink.local]\naddress = "127.0.0.1:{link}"\n'
        f"root-certificates = {json.dumps(str(certificate))}\n"
    )
    tls = (
        "--ssl-ca-certfile",
        certificate,
        "--ssl-certfile",
        certificate,
        "--ssl-keyfile",
        folder / "link.key",
    )
    options = ("--enable-supernode-auth", "--disable-runtime-dependency-installation")
    options += ("--database", folder / "study.db")
    processes.start(
        "superlink", "flower-superlink", "--host", "127.0.0.1", "--port", link, *tls, *options
    )
    for name in NAMES:
        processes.start(
            f"site-{name}", sys.executable, "-m", "radojax", "site", f"{name}/site.toml"
        )
    processes.wait_until("the SuperLink", lambda: is_listening(link))
    registering = [
        processes.start(
            f"register-{name}",
            "flwr",
            "supernode",
            "register",
            folder / name / "node.pub",
            "--name",
            name,
        )
        for name in NAMES
    ]
    processes.wait_until("registration", lambda: all(p.poll() == 0 for p in registering))
    processes.wait_until(
        "the sites", lambda: all((folder / n / "site.sock").exists() for n in NAMES)
    )
    for name, port in zip(NAMES, ports, strict=True):
        processes.start(
            f"node-{name}",
            "flower-supernode",
            *("--superlink", f"127.0.0.1:{link}", "--root-certificates", certificate),
            *("--auth-supernode-private-key", folder / name / "node.key"),
            *("--host", "127.0.0.1", "--port", port),
            *("--node-config", f"socket={json.dumps(str(folder / name / 'site.sock'))}"),
            home=folder / name,
        )
    print("Three sites and a SuperLink are up. Fitting…", flush=True)
    config = f"output={json.dumps(str(output))}"
    study = processes.start("study", "flwr", "run", APP, "--stream", "--run-config", config)
    processes.wait_until("the study", lambda: study.poll() == 0, seconds=600)
    print(processes.log("study"))
    if not output.exists():
        raise SystemExit("The study failed.")
    return output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=pathlib.Path, help="where to save the summary, as CSV")
    destination = parser.parse_args().output
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory() as name,
        Processes(folder := pathlib.Path(name)) as processes,
    ):
        write_sites(folder)
        write_credentials(folder)
        output = run(folder, processes)
        if destination:
            shutil.copy(output, destination)


if __name__ == "__main__":
    main()

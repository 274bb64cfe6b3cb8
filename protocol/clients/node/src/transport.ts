// The way to the worker's socket: on this machine, or forwarded by OpenSSH.

import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { ConnectionError } from "./errors.js";

const SOCKET = "/run/stillmade/worker.sock";
const MAX_COMPLAINT_CHARACTERS = 2000;

export interface Address {
  /** The worker's socket. By default `$STILLMADE_SOCKET` or the usual path, and with `ssh` the usual path. */
  socket?: string;
  /** Such as "stillmade@worker.example". The key must need no passphrase, and the host must be known. */
  ssh?: string;
  /** Further arguments for `ssh`, such as `["-i", "key"]`. */
  sshOptions?: string[];
}

export class Transport {
  #tunnel?: { process: ChildProcess; path: Promise<string> };

  constructor(private readonly address: Address) {}

  /** A tunnel that has broken is made again. */
  async path(): Promise<string> {
    const { ssh, socket } = this.address;
    if (ssh === undefined) {
      return socket ?? (process.env.STILLMADE_SOCKET || SOCKET);
    }
    return (this.#tunnel ??= this.#open(ssh)).path;
  }

  close(): void {
    this.#tunnel?.process.kill();
    this.#tunnel = undefined;
  }

  #open(destination: string) {
    const folder = mkdtempSync(join(tmpdir(), "stillmade-"));
    const local = join(folder, "worker.sock");
    // ssh runs LocalCommand once it listens, which is how it says that it is ready.
    const fixed = [
      "BatchMode=yes",
      "ExitOnForwardFailure=yes",
      "ControlPath=none",
      "PermitLocalCommand=yes",
      "LocalCommand=echo",
    ];
    const options = [
      ...fixed.map((it) => `-o${it}`),
      ...(this.address.sshOptions ?? []),
      "-oServerAliveInterval=15",
      "-oConnectTimeout=30",
    ];
    const forward = `${local}:${this.address.socket ?? SOCKET}`;
    const ssh = spawn("ssh", [...options, "-N", "-L", forward, "--", destination], {
      stdio: ["ignore", "pipe", "pipe"],
    });
    const end = () => {
      ssh.kill();
      rmSync(folder, { recursive: true, force: true });
    };
    process.once("exit", end);

    let complaint = "";
    ssh.on("error", (error) => (complaint = error.message));
    ssh.stderr.on("data", (text) => (complaint = `${complaint}${text}`.slice(-MAX_COMPLAINT_CHARACTERS)));
    const path = new Promise<string>((resolve, reject) => {
      ssh.stdout.once("data", () => {
        // An idle tunnel keeps no program from ending.
        [ssh, ssh.stdout as Socket, ssh.stderr as Socket].forEach((it) => it.unref());
        resolve(local);
      });
      ssh.once("close", () => {
        process.off("exit", end);
        end();
        this.#tunnel = this.#tunnel?.process === ssh ? undefined : this.#tunnel;
        reject(new ConnectionError(`ssh to ${destination} has ended: ${complaint.trim()}`, false));
      });
    });
    return { process: ssh, path };
  }
}

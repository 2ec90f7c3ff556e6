// The options of the live link, which `doctor` shares with the commands that run tasks.
import { Option } from "commander";
import { type ListenAt, parseLiveAddress } from "../../dispatch/live/address.js";
import { checked } from "../shared.js";

export interface LiveFlags {
  liveAddress?: ListenAt;
  /** False with `--no-live`, whatever the address is. */
  live: boolean;
}

export const liveAddressOption = (): Option =>
  new Option(
    "--live-address <address>",
    "listen for the hosts' live link on HOST[:PORT] (default: this host's name, and a free port)",
  ).argParser(checked(parseLiveAddress));

export const noLiveOption = (): Option =>
  new Option("--no-live", "do without the live link, and listen on no port for it");

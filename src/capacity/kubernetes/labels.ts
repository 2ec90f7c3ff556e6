// What marks a Job, and its pod, as ours.

/** The name of the daemon or plug-in. */
export const OWNER = "soam-bridge/owner";
export const REQUEST = "soam-bridge/request";
/** Tells one daemon from another of the same name. A HostFactory plug-in's Jobs have none. */
export const DAEMON = "soam-bridge/daemon";
/** An annotation: the host type as JSON, since the configuration may change while the Job lives. */
export const HOST_TYPE = "soam-bridge/host-type";

/** A label's value must end in a letter or a digit. */
export const ownerLabel = (owner: string): string => owner.replace(/-+$/, "");

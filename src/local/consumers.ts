import { DEFAULT_COMPUTE_GROUP } from "../profile/model.js";
import { checkConsumer } from "../profile/names.js";
import type { GridStore } from "./store.js";

export const MANAGEMENT_GROUP = "ManagementHosts";

const NEEDED_GROUPS = [DEFAULT_COMPUTE_GROUP, MANAGEMENT_GROUP];

/** Keeps the consumer tree: the consumers that the grid was started with, and those that `egosh` added. */
export class Consumers {
  readonly #store: GridStore;
  /** Without them any consumer is accepted, as on Developer Edition. */
  readonly #givenLeaves: string[] | undefined;
  readonly #computeGroups: ReadonlySet<string>;
  readonly #inUse: () => string[];

  constructor(
    store: GridStore,
    givenLeaves: string[] | undefined,
    computeGroups: ReadonlySet<string>,
    inUse: () => string[],
  ) {
    this.#store = store;
    this.#givenLeaves = givenLeaves;
    this.#computeGroups = computeGroups;
    this.#inUse = inUse;
  }

  get #groups(): string[] {
    return [...this.#computeGroups, MANAGEMENT_GROUP];
  }

  /** Every level of the tree. Where any consumer is accepted, those that were added or are in use. */
  get paths(): string[] {
    const levels = (leaf: string): string[] =>
      [...leaf.matchAll(/(?<=.)(?=\/|$)/g)].map(({ index }) => leaf.slice(0, index));
    const added = this.#store.consumers.map(({ path }) => path);
    return [...new Set([...(this.#givenLeaves?.flatMap(levels) ?? this.#inUse()), ...added])].sort();
  }

  require(path: string): void {
    if (this.#givenLeaves && path !== "/" && !this.paths.includes(path))
      throw new Error(`There is no consumer ${path}.`);
  }

  requireLeaf(path: string): void {
    if (!this.#givenLeaves) return;
    const { paths } = this;
    if (!paths.includes(path) || paths.some((other) => other.startsWith(`${path}/`)))
      throw new Error(`${path} is not a leaf consumer.`);
  }

  /** A consumer that was not added by hand has every group. */
  groupsOf(path: string): string[] {
    return this.#store.consumers.find((each) => each.path === path)?.groups ?? this.#groups;
  }

  /** An application needs one group for its instances, and the other for its session manager. */
  missingGroups(path: string): string[] {
    return NEEDED_GROUPS.filter((group) => !this.groupsOf(path).includes(group));
  }

  add(path: string, groups: string[]): void {
    checkConsumer(path);
    const made = this.#givenLeaves ? this.paths : this.#store.consumers.map((each) => each.path);
    if (made.includes(path)) throw new Error(`The consumer ${path} already exists.`);
    const parent = path.slice(0, path.lastIndexOf("/")) || "/";
    this.require(parent);
    if (this.#inUse().includes(parent))
      throw new Error(`${parent} has an application, so it must stay a leaf. Unregister that first.`);
    this.#save(path, groups);
  }

  addGroups(path: string, groups: string[]): void {
    this.require(checkConsumer(path));
    this.#save(path, [...this.groupsOf(path), ...groups]);
  }

  #save(path: string, groups: string[]): void {
    const known = [...this.#groups, ...this.groupsOf(path)];
    const unknown = groups.find((group) => !known.includes(group));
    if (unknown !== undefined)
      throw new Error(
        `There is no resource group ${unknown}. The local grid has ${this.#groups.join(" and ")}.`,
      );
    this.#store.saveConsumer({ path, groups: [...new Set(groups)] });
  }
}

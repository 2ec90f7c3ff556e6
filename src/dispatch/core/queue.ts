import { type Node, Yallist } from "yallist";

export interface Queued {
  owner: string;
  priority: number;
}

/** The tasks of one priority. The owner whose turn it is comes first. No owner's list is empty. */
interface Level<T> {
  priority: number;
  turns: Yallist<Yallist<T>>;
  byOwner: Map<string, Node<Yallist<T>>>;
}

/** Orders waiting tasks: the highest priority first, then owners by turns, then each owner's in order. */
export class TaskQueue<T extends Queued> {
  /** The highest priority first. */
  #levels: Level<T>[] = [];
  readonly #places = new Map<T, Node<T>>();

  get size(): number {
    return this.#places.size;
  }

  get next(): T | undefined {
    return this.#levels[0]?.turns.head?.value.head?.value;
  }

  has(task: T): boolean {
    return this.#places.has(task);
  }

  /** A task that has had its turn, and must go again, goes to the `front` of its owner's. */
  add(task: T, end: "front" | "back"): void {
    const { turns, byOwner } = this.#levelOf(task) ?? this.#addLevel(task);
    let tasks = byOwner.get(task.owner)?.value;
    if (!tasks) {
      tasks = new Yallist<T>();
      turns.push(tasks);
      byOwner.set(task.owner, turns.tail as Node<Yallist<T>>);
    }
    if (end === "back") tasks.push(task);
    else tasks.unshift(task);
    this.#places.set(task, (end === "back" ? tasks.tail : tasks.head) as Node<T>);
  }

  /** With `tookTurn`, its owner goes behind the others. */
  remove(task: T, tookTurn: boolean): void {
    const level = this.#levelOf(task) as Level<T>;
    const turn = level.byOwner.get(task.owner) as Node<Yallist<T>>;
    turn.value.removeNode(this.#places.get(task) as Node<T>);
    this.#places.delete(task);
    if (turn.value.length > 0) {
      if (tookTurn) level.turns.pushNode(turn);
      return;
    }
    level.turns.removeNode(turn);
    level.byOwner.delete(task.owner);
    // The last level stays, since a queue that is often empty would make it again for each task.
    if (level.turns.length === 0 && this.#levels.length > 1)
      this.#levels = this.#levels.filter((each) => each !== level);
  }

  #levelOf({ priority }: T): Level<T> | undefined {
    return this.#levels.find((level) => level.priority === priority);
  }

  #addLevel({ priority }: T): Level<T> {
    const level: Level<T> = { priority, turns: new Yallist(), byOwner: new Map() };
    this.#levels = [...this.#levels.filter(({ turns }) => turns.length > 0), level].sort(
      (a, b) => b.priority - a.priority,
    );
    return level;
  }
}

// The outputs and the header here are made up.
import { expect, it } from "vitest";
import { surveyDeclarations } from "../../src/doctor/conformance/survey.js";
import { printedBy, redactPrinted, Transcript } from "../../src/doctor/conformance/transcript.js";
import { folderOf } from "../support/files.js";
import { scratch } from "../support/processes.js";

const printing = (command, stdout) => printedBy(command, { status: 0, stdout, stderr: "" });
const shown = (command, stdout) => redactPrinted(printing(command, stdout), "Check1", String).stdout;

it("keeps a listing's layout, but not the site's names", () => {
  expect(shown("soamview app", "APPLICATION STATUS\nRISK2  enabled /Zürich/Fx 12\nCheck1 disabled\n")).toBe(
    "APPLICATION STATUS\nXXXX9  enabled /Xxxxxx/Xx 12\nCheck1 disabled\n",
  );
  expect(shown("soamdeploy view", "Secret\n")).toBe("Xxxxxx\n");
  expect(shown("egosh consumer view", "Execution user: jo\n")).toBe("Execution user: xx\n");
  expect(shown("soamview app Check1 -l", "Any words\n")).toBe("Any words\n");
});

it("is bounded, and cuts between lines", () => {
  const long = printing("symping", "a whole line\n".repeat(10_000));
  expect(long).toMatchObject({ cut: true, stdout: "a whole line\n".repeat(1230) });
  const transcript = new Transcript();
  for (const [session, text] of ["short", "the longest", "other"].entries())
    transcript.add(printing(`soamview task A:${session}`, text));
  for (let index = 0; index < 100; index++) transcript.add(printing(`egosh rg G${index}`, ""));
  expect([transcript.entries.length, transcript.entries[0].stdout]).toEqual([40, "the longest"]);
});

it("finds which optional declarations compile, and names that no guess has", async () => {
  const header = `namespace soam {
    struct Message;
    struct SessionCreationAttributes { void setResourceGroupFilter(const char*); };
    struct TaskSubmissionAttributes { void setPriorityTask(bool); };
    // Nothing can cancel (a task).
    struct Session { void sendTaskInput(TaskSubmissionAttributes&); void terminateWork(int); };
    typedef Session* SessionPtr;
    typedef Session* TaskInputHandlePtr;
  }`;
  const survey = (text) => surveyDeclarations(folderOf({ "soam.h": text }), scratch(), {});
  const found = await survey(header);
  expect(found.flatMap(({ compiles }) => Object.keys(compiles).filter((each) => compiles[each]))).toEqual([
    'attributes.setResourceGroupFilter("ComputeHosts")',
    "task.setPriorityTask(true)",
  ]);
  expect(found.at(-1).names).toEqual(["terminateWork"]);
  const broken = (await survey("#error")).flatMap(({ compiles }) => Object.values(compiles));
  expect([...new Set(broken)]).toEqual([null]);
});

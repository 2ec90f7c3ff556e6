const FORMS: Record<string, string[]> = {
  egosh: [
    "consumer list",
    "consumer view PATH",
    "consumer add PATH [-g GROUP,...] [-a ADMINISTRATOR] [-u USER] [-e OS_USER]",
    "consumer addrg PATH -g GROUP,...",
    "consumer applyresplan [-f] FILE",
    "ego info",
    "ego start|shutdown [-f]",
    "resource close [-reclaim] HOST...",
    "resource open|remove HOST...",
    "resource list [-ll] [-o COLUMN,...] [-R select(!mg)]",
    "rg [GROUP]",
    "user logon [-u USER] [-x PASSWORD]",
  ],
  soamcontrol: [
    "app enable APP",
    "app disable APP|all [-f]",
    "session kill|suspend|resume APP[:ID,...] [-m COMMENT]",
    "service unblock APP -r HOST,...",
  ],
  soamdeploy: ["add PACKAGE -p FILE -c CONSUMER [-f]", "view -c CONSUMER", "remove PACKAGE -c CONSUMER [-f]"],
  soamlogon: ["[-u USER] [-x PASSWORD] [-t MINUTES]"],
  soamreg: ["FILE [-d] [-f]"],
  soamunreg: ["APP [-f]"],
  soamview: [
    "app [APP] [-s enabled|disabled] [-l]",
    "app APP -p",
    "service APP",
    "session APP[:SESSION] [-s open|suspended|closed|aborted|all] [-l]",
    "task APP:SESSION [-s pending|running|done|error|canceled|all] [-n COUNT]",
  ],
  symping: ["[-m TASKS] [-r MILLISECONDS]"],
};

/** Those of Symphony's commands that the local grid has. */
export const COMMAND_NAMES = Object.keys(FORMS);

export function usageOf(name: string): string {
  return ["The local grid offers:", ...(FORMS[name] ?? []).map((form) => `  ${name} ${form}`)].join("\n");
}

export function usage(name: string): Error {
  return new Error(usageOf(name));
}

/** As many digits of a task's id as people are shown. */
export const SHORT_ID_LENGTH = 12;

export const shortId = (id: string): string => id.slice(0, SHORT_ID_LENGTH);

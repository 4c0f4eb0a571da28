"""Answers from earlier answers. It sees only plans and noisy numbers, so a mistake gives a stale or poor answer.

The budget holds, since whatever reads rows goes through the gate as any query does, and the rest is post-processing.
What is asked next depends on earlier answers, which composition allows, and on the curator's `terms`, never on rows.

A cap holds as well. A holder's shelf has only what that cap has paid for. A colleague's outcome is given in place of a
new one only for an equal `request`, which names the rows, the mechanism, its cost and the searches that it starts from.
So it has the law of a new outcome, for which the cap is charged. The request also names the answers that it will be
pooled with. A holder's queries take turns (`server/turns.py`), and one who repeats a request gets a new outcome, so no
holder is given one draw twice. By induction, all that one holder is given has the law that it would have if nobody
else had asked. They can tell otherwise only from the dataset's balance, where that is below their cap's.
"""

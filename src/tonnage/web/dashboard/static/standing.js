// Whether this replica acts and, in shadow mode, how what it would have done compares.

import { html } from "./dom.js";
import { count, duration, number, sentence, usd } from "./format.js";
import { badge, figure, notice } from "./parts.js";

const ROLES = {
  active: { tone: "good", words: (why) => why && `${sentence(why)}.` },
  standby: {
    tone: "plain",
    words: (why) => `${sentence(why)}. Only the leader knows the supply, the reasons and the decisions.`,
  },
  paused: { tone: "warn", words: (why) => `${sentence(why)}.` },
  stale: { tone: "bad", words: (why) => `${sentence(why)}. What you see may be out of date.` },
  shadow: {
    tone: "info",
    words: () =>
      "Tonnage changes nothing. Each decision and each reason here is a model of what it would have done.",
  },
};

export function standingBadge({ synced, standing: { role } }) {
  return synced ? badge(sentence(role), ROLES[role].tone) : badge("Starting");
}

export function standingNotices({ synced, standing: { role, why }, shadow }) {
  if (!synced) return notice("plain", "Starting.", "The cluster has not been read in full yet.");
  const { tone, words } = ROLES[role];
  return [
    words(why) && notice(tone, `${sentence(role)}.`, words(why)),
    shadow?.doubt && notice("warn", "Nothing is being compared.", `${sentence(shadow.doubt)}.`),
  ];
}

export function shadowSection(summary) {
  const title = html("h2", "What Tonnage would have done, by its model");
  return [title, html("dl.figures", shadowFigures(summary)), html("h2", "The real cluster")];
}

function shadowFigures({ buys, spend, purchases, binds, fleet }) {
  const hourly = (label, { usdPerHour }, detail) => figure(label, usd(usdPerHour), "/h", detail);
  const real = (amount) => `against ${amount} in reality`;
  const bound = figure(
    "Would have bound",
    number(binds.wouldBind),
    "pods",
    `${number(binds.sameNode)} really went to the same node`,
  );
  const held = figure("Would have held back", number(binds.unadmitted), "pods", "that were really bound");
  if (!buys) return [bound, held];
  return [
    figure(
      `Would have spent in ${duration(spend.seconds)}`,
      usd(spend.oursUsd),
      "",
      real(usd(spend.realUsd)),
    ),
    fleet
      ? hourly(
          "Fleet after its moves",
          { usdPerHour: fleet.oursUsdPerHour },
          real(`${usd(fleet.real.usdPerHour)}/h`),
        )
      : figure("Fleet after its moves", "–", "", "not known now"),
    hourly(
      `Would have bought for ${count(purchases.pods, "pod")}`,
      purchases.ours,
      real(`${usd(purchases.real.usdPerHour)}/h`),
    ),
    hourly(
      "Really bought for unadmitted work",
      purchases.unadmitted,
      count(purchases.unadmitted.nodes, "node"),
    ),
    bound,
  ];
}

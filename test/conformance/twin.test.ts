// Never worse than no webhook: each history is played with jobgate and without it. See docs/testing.md.
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { useBed } from '../support/suite.ts';
import { EXCEPTIONS } from '../twin/exceptions.ts';
import { HISTORIES_PER_SEED, historiesOf, STEPS_PER_HISTORY } from '../twin/histories.ts';
import { Player } from '../twin/player.ts';
import { Stage } from '../twin/stage.ts';
import { tell } from '../twin/story.ts';

const { TWIN_SEED = 1, TWIN_STEPS = 1, TWIN_HISTORY } = process.env;
const seedCount = Math.ceil(Number(TWIN_STEPS) / (HISTORIES_PER_SEED * STEPS_PER_HISTORY));
const seeds = Array.from({ length: seedCount }, (_, index) => Number(TWIN_SEED) + index);

const bed = useBed(() => stage.start());
const stage = new Stage(bed);

test.for(seeds)('the histories of seed %i are no worse with jobgate', { timeout: 900_000 }, async (seed) => {
  const { histories, weather } = historiesOf(seed);
  const plays = histories
    .map(({ setup, steps }, index) => ({ number: index + 1, steps, player: new Player(stage, setup), failure: '' }))
    .filter(({ number }) => !TWIN_HISTORY || number === Number(TWIN_HISTORY));
  // A history stops at its first failure, and the others go on.
  const inEach = (action) =>
    Promise.all(
      plays.map(async (play) => {
        try {
          if (!play.failure) await action(play);
        } catch (error) {
          play.failure = `${error.message}\n${tell(play.player)}\n${stage.trailOf(play.player.gated)}\nReplay it: TWIN_SEED=${seed} TWIN_HISTORY=${play.number} npm run test:all -- twin`;
        }
      }),
    );

  await inEach(({ player, number }) => player.enter(`seed-${seed}-${number}`));
  for (const [round, today] of weather.entries()) {
    if (today === 'down') await stage.crash();
    if (typeof today === 'number') stage.killBeforeWrite(today);
    const thaw = today === 'paused' && (await stage.pauseLeader());
    await inEach(async ({ player, steps }) => {
      await player.act(steps[round], today);
      if (today === 'up') await player.judge();
    });
    if (today === 'up') continue;
    if (thaw) await thaw();
    else if (typeof today === 'number') await stage.spare();
    else await stage.crash().then(() => stage.recover());
    await inEach(({ player }) => player.judge());
  }

  if (TWIN_HISTORY) {
    const [{ player }] = plays;
    process.stderr.write(`${stage.trailOf(player.gated)}\n${tell(player)}\n`);
  }
  if (process.env.TWIN_STEPS) {
    const passed = plays.reduce((sum, { player, failure }) => sum + player.turns.length - (failure ? 1 : 0), 0);
    const excuses = [...new Set(plays.flatMap(({ player }) => player.excuses))].join('; ') || 'none';
    // Not through the console, whose output the reporter keeps for failures alone.
    process.stderr.write(`Seed ${seed}: ${passed} steps passed. Exceptions used: ${excuses}\n`);
  }
  const failures = plays.flatMap(({ failure }) => failure || []);
  if (failures.length > 0) expect.fail(failures.join('\n\n'));
});

test('the docs list exactly the exceptions that are allowed', () => {
  const [, section] = readFileSync('docs/testing.md', 'utf8').split(/^### (?:Exceptions|Results)$/m);
  const listed = [...section.matchAll(/^\| \*\*(.+?)\*\*/gm)].map(([, name]) => name.replaceAll('`', ''));
  expect(listed).toEqual(Object.keys(EXCEPTIONS));
});

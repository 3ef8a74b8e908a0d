// Preloaded with `node --import`. Moves the process's wall clock by CLOCK_SHIFT_DAYS.
const shift = Number(process.env.CLOCK_SHIFT_DAYS) * 86_400_000;
const now = Date.now;

Date.now = () => now() + shift;
globalThis.Date = new Proxy(Date, {
  construct: (target, args, derived) => Reflect.construct(target, args.length > 0 ? args : [Date.now()], derived),
});

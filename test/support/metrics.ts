/** The sum of a metric's series that have these labels, from Prometheus text. */
export function sumOf(text: string, name: string, labels: Record<string, string> = {}): number {
  return text
    .split('\n')
    .filter((line) => line.startsWith(`${name}{`) || line.startsWith(`${name} `))
    .filter((line) => Object.entries(labels).every(([key, value]) => line.includes(`${key}="${value}"`)))
    .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}

export async function scrape(server): Promise<string> {
  return (await fetch(`${server.opsUrl}/metrics`)).text();
}

export async function metric(server, name: string, labels: Record<string, string> = {}): Promise<number> {
  return sumOf(await scrape(server), name, labels);
}

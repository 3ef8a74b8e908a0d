// Kubernetes reads YAML 1.1, where `0644` is octal and `yes` is true. Reading it any other way would change a hash.
import yaml from 'js-yaml';

function scalar(tag: string, pattern: RegExp, construct: (text: string) => unknown): yaml.Type {
  const resolve = (text: string | null): boolean => pattern.test(text ?? '');
  return new yaml.Type(`tag:yaml.org,2002:${tag}`, { kind: 'scalar', resolve, construct });
}

function toNumber(text: string): number {
  const digits = text.replace(/^[-+]|_/g, '').replace(/^0(?=[0-7]+$)/, '0o');
  return (text.startsWith('-') ? -1 : 1) * Number(digits);
}

export const KUBERNETES_YAML = yaml.FAILSAFE_SCHEMA.extend({
  implicit: [
    scalar('null', /^(~|null|Null|NULL|)$/, () => null),
    scalar('bool', /^([yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF|true|True|TRUE|false|False|FALSE)$/, (text) =>
      /^(y|on|t)/i.test(text),
    ),
    scalar('int', /^[-+]?(\d[\d_]*|0x[\da-fA-F_]+|0o[0-7_]+|0b[01_]+)$/, toNumber),
    scalar('float', /^[-+]?(\.\d+|\d[\d_]*(\.[\d_]*)?)([eE][-+]?\d+)?$/, toNumber),
    scalar('merge', /^<<$/, (text) => text),
  ],
  explicit: [
    scalar('timestamp', /^/, (text) => text),
    scalar('binary', /^/, (text) => Buffer.from(text, 'base64').toString()),
  ],
});

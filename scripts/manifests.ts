import { writeFileSync } from 'node:fs';
import { findTools } from '../src/sandbox/tools.ts';
import { INSTALL_FILE, installText, WEBHOOKS_FILE, webhooksText } from './generated.ts';
import { REFERENCE_FILE, referenceText } from './reference.ts';

const { helm4 } = await findTools(['helm4'], console.error);
writeFileSync(WEBHOOKS_FILE, webhooksText());
writeFileSync(REFERENCE_FILE, referenceText());
writeFileSync(INSTALL_FILE, await installText(helm4));

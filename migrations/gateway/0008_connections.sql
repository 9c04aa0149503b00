update api_keys set scopes = scopes || '{connections:use}'
where scopes @> '{execute:write,runs:read,runs:write,approvals:write,webhooks:write,usage:read,audit:read,events:write,admin,calls:execute}';
